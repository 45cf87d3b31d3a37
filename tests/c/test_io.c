/* Both engines, on a file that is really out of the page cache. */
#include <fcntl.h>
#include <sys/mman.h>

#include "io/io.h"
#include "sample_store.h"
#include "view/prefetch.h"

static const char PATH[] = "a.dls";

enum {
    RECORDS = 400,
    READS = 300 /* more than either engine has in flight */
};

static int fd;
static uint64_t size, page;

static uint64_t cached_pages(uint64_t offset, uint64_t length)
{
    uint64_t pages = dls_round_up(length, page) / page, count = 0;
    DLS_SCOPED unsigned char *flags = dls_alloc(pages);
    void *map = mmap(NULL, length, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    CHECK(flags && map != MAP_FAILED && mincore(map, length, flags) == 0);
    for (uint64_t i = 0; i < pages; i++)
        count += flags[i] & 1;
    CHECK(munmap(map, length) == 0);
    return count;
}

/* Pages that the kernel is still reading ahead cannot be dropped yet. */
static void evict(void)
{
    for (int tries = 0; cached_pages(0, size) > 0; tries++)
        CHECK(tries < 3000 && usleep(tries ? 10000 : 0) == 0 &&
              posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
}

static void fetch_scattered_pages(int from, const atomic_bool *cancelled)
{
    dls_read reads[READS];
    uint64_t pages = size / page;
    for (uint64_t i = 0; i < READS; i++)
        reads[i] = (dls_read){from, PATH, i * 7919 % pages * page, .size = page};
    evict();
    dls_io_fetch(reads, READS, cancelled);
    for (uint64_t i = 0; i < READS; i++)
        CHECK_EQUAL(cached_pages(reads[i].offset, page), cancelled ? 0 : 1);
}

static void reads_by_descriptor_fill_the_cache(void)
{
    fetch_scattered_pages(fd, NULL);
}

static void reads_by_path_fill_the_cache_and_close_their_files(void)
{
    uint64_t descriptors = count_entries("/proc/self/fd");
    fetch_scattered_pages(-1, NULL);
    /* Another thread of the pool may have made its ring. */
    CHECK(count_entries("/proc/self/fd") <= descriptors + 1);
}

static void advice_fills_the_cache(void)
{
    evict();
    dls_io_fetch(&(dls_read){fd, PATH, 0, size, {.filling = DLS_FILL_BY_ADVICE}}, 1, NULL);
    /* Only the last page is awaited. */
    for (int tries = 0; cached_pages(0, size) < dls_round_up(size, page) / page; tries++)
        CHECK(tries < 6000 && usleep(10000) == 0);
}

static void cancelled_reads_never_begin(void)
{
    atomic_bool cancelled = true;
    fetch_scattered_pages(fd, &cancelled);
}

static void bad_reads_do_not_stop_the_others(void)
{
    dls_read reads[] = {
        {-1, "missing", .size = page},
        {-1, ".", .size = page},
        {-1, "/dev/zero", .size = UINT64_MAX},
        {fd, PATH, size + page, .size = page},
        {fd, PATH, .size = 0},
        {fd, PATH, .size = 2 * size},
    };
    evict();
    dls_io_fetch(reads, sizeof reads / sizeof *reads, NULL);
    CHECK_EQUAL(cached_pages(0, size), dls_round_up(size, page) / page);
}

static void only_missing_records_are_fetched(void)
{
    int64_t indices[RECORDS];
    for (int64_t i = 0; i < RECORDS; i++)
        indices[i] = i * 7 % RECORDS;
    evict();
    dls_view *view = open_samples(PATH, DLS_ACCESS_MMAP, true);
    CHECK(view && dls_prefetch_now(view, indices, RECORDS, UINT64_MAX) > size / 2);
    CHECK_EQUAL(dls_prefetch_now(view, indices, RECORDS, UINT64_MAX), 0);
    for (uint64_t i = 0; i < RECORDS; i++)
        CHECK(read_sample(view, i));
    dls_view_release(view);
}

static void a_ticket_outlives_its_view_and_its_indices(void)
{
    evict();
    /* Unmapped, a probe starts a read, which a fast disk may finish before the probe answers. */
    dls_view *view = open_samples(PATH, DLS_ACCESS_MMAP, true);
    int64_t *indices = dls_alloc_zeroed(2, sizeof *indices);
    CHECK(view && indices);
    indices[1] = 203;
    dls_ticket *ticket = dls_prefetch_start(view, indices, 2, 0);
    dls_free(indices);
    dls_view_release(view);
    CHECK(ticket);
    dls_work_wait(&ticket->work, DLS_FOREVER);
    CHECK(ticket->bytes_read >= sizeof(uint32_t) * MOST_ROWS * COLUMNS);
    dls_ticket_release(ticket);
}

static void run_tests(void)
{
    CHECK(write_samples(PATH, RECORDS, false) && (fd = dls_open(PATH, O_RDONLY)) >= 0);
    CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM) == 0);
    size = (uint64_t)lseek(fd, 0, SEEK_END);
    page = (uint64_t)sysconf(_SC_PAGESIZE);
    for (int uring = 0; uring < 2; uring++) {
        CHECK(setenv("DLSTORE_IO", uring ? "" : "threads", true) == 0);
        dls_io_read_environment();
        if (uring && dls_io_uring_errno()) {
            printf("SKIPPED io_uring: %s\n", strerror(dls_io_uring_errno()));
            break;
        }
        CHECK(dls_io_uses_uring() == uring);
        printf("%s:\n", uring ? "io_uring" : "threads");
        RUN(reads_by_descriptor_fill_the_cache);
        RUN(reads_by_path_fill_the_cache_and_close_their_files);
        RUN(advice_fills_the_cache);
        RUN(cancelled_reads_never_begin);
        RUN(bad_reads_do_not_stop_the_others);
        RUN(only_missing_records_are_fetched);
        RUN(a_ticket_outlives_its_view_and_its_indices);
    }
    dls_close(&fd);
    CHECK(unlink(PATH) == 0);
}

int main(void)
{
    in_new_folder(run_tests);
}
