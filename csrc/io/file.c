#include "io/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "format/checksum.h"
#include "io/remote_file.h"

enum {
    PAGES_AT_ONCE = 256,
    REMOTE_PAGES_AT_ONCE = 8192,
    ADVICE_PIECE = 128 << 10, /* the kernel silently cuts larger advice short */
    PAGES_ADVISED = 2048,
    LARGEST_CHEAP_COPY = 4 << 20,
};

static _Atomic uint64_t descriptors_kept;

uint64_t dls_file_budget(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 4 : 64;
}

bool dls_file_open(const char *path, int fd, dls_file *file)
{
    *file = (dls_file){.fd = -1, .path = dls_strdup(path), .is_unnamed = fd >= 0};
    if (!file->path)
        return false;
    /* O_NONBLOCK keeps a named pipe from hanging the open. */
    file->fd =
        fd < 0 ? dls_open(path, O_RDONLY | O_NONBLOCK) : DLS_SYS(fcntl, fd, F_DUPFD_CLOEXEC, 0);
    if (file->fd < 0)
        return dls_fail_system(errno, path);
    descriptors_kept++;
    struct stat status;
    if (DLS_SYS(fstat, file->fd, &status) < 0)
        return dls_fail_system(errno, path);
    if (!S_ISREG(status.st_mode))
        return dls_fail(DLS_FORMAT, "not a store: not a regular file");
    if (fd < 0 && DLS_SYS(fcntl, file->fd, F_SETFL, 0) < 0)
        return dls_fail_system(errno, path);
    /* Reads ask for just what they need; whoever knows more reads ahead explicitly. */
    (void)posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    if (!dls_file_system_of(file->fd, &file->system))
        return dls_fail_system(errno, path);
    int seals = fd < 0 ? 0 : fcntl(file->fd, F_GET_SEALS);
    file->is_sealed = seals > 0 && seals & F_SEAL_WRITE;
    file->size = (uint64_t)status.st_size;
    file->inode = status.st_ino;
    file->modified_ns = dls_modified_ns(&status);
    return true;
}

static void *map(const dls_file *file, uint64_t size, int protection, int flags, int fd)
{
    void *memory =
        dls_sys_refuses("mmap") ? MAP_FAILED : mmap(NULL, size, protection, flags, fd, 0);
    if (memory != MAP_FAILED)
        return memory;
    dls_error_set_system(errno, file->path);
    return NULL;
}

static uint64_t bitmap_size(const dls_file *file)
{
    return (file->checksums / DLS_PAGE / 64 + 1) * sizeof(uint64_t);
}

/* The mapping has one page more than the file. No one can have that page cached, so it shows
 * whether mincore answers "cached" to everything, as it does for other people's files. */
static uint64_t spare_page(const dls_file *file)
{
    return dls_round_up(file->size, (uint64_t)getpagesize());
}

static void drop_descriptor(dls_file *file)
{
    if (file->fd >= 0)
        descriptors_kept--;
    dls_close(&file->fd);
}

/* A mapping is all that a store in memory needs. Without its descriptor other processes get a copy,
 * so the last eighth of the budget is for large ones. */
static bool may_keep_descriptor(const dls_file *file)
{
    uint64_t budget = dls_file_budget();
    if (file->is_unnamed && !file->is_sealed)
        return true;
    bool is_favoured = file->is_sealed && file->size > LARGEST_CHEAP_COPY;
    return descriptors_kept <= (is_favoured ? budget : budget - budget / 8);
}

bool dls_file_begin(dls_file *file, uint64_t checksums, dls_access access, bool verifies)
{
    file->checksums = checksums;
    file->verifies = verifies;
    file->checked =
        map(file, bitmap_size(file), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
    if (!file->checked)
        return false;
    if (file->object)
        return true;
    bool keeps_descriptor = may_keep_descriptor(file);
    if (access == DLS_ACCESS_MMAP || (file->is_sealed && !keeps_descriptor) ||
        (access == DLS_ACCESS_AUTO && !file->system.is_on_network)) {
        /* Older kernels refuse to share a sealed memfd; read-only, private is no different. */
        file->map = map(file, spare_page(file) + 1, PROT_READ, MAP_PRIVATE, file->fd);
        if (!file->map)
            return false;
        unsigned char cached = 1;
        (void)DLS_SYS(mincore, (void *)(file->map + spare_page(file)), 1, &cached);
        file->mincore_works = !(cached & 1);
        /* Those that are mapped are mostly small and local, where a plain read costs least. */
        if (file->system.filling == DLS_FILL_BY_ADVICE)
            file->system.filling = DLS_FILL_BY_READING;
    }
    if (!keeps_descriptor)
        drop_descriptor(file);
    return true;
}

void dls_file_close(dls_file *file)
{
    if (file->map)
        munmap((void *)file->map, spare_page(file) + 1);
    if (file->checked)
        munmap((void *)file->checked, bitmap_size(file));
    drop_descriptor(file);
    if (file->object)
        dls_session_release(file->object->session);
    dls_buffer_free(&file->opening);
    dls_free(file->path);
    *file = (dls_file){.fd = -1};
}

/* FUSE may give one file a new inode number at each open, so then its header decides. */
static bool confirm_reopened(const dls_file *file, int fd)
{
    struct stat status;
    if (fd < 0 || DLS_SYS(fstat, fd, &status) < 0)
        return dls_fail_system(errno, file->path);
    bool is_alike = S_ISREG(status.st_mode) && (uint64_t)status.st_size == file->size &&
                    dls_modified_ns(&status) == file->modified_ns;
    uint64_t found = file->header_checksum;
    if (is_alike && status.st_ino != file->inode &&
        !dls_read_at(fd, file->path, offsetof(dls_header, checksum), sizeof found, &found))
        return false;
    return (is_alike && found == file->header_checksum) ||
           dls_fail(DLS_CORRUPT, "the file was changed or replaced after it was opened");
}

bool dls_file_read_raw(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    if (file->fd >= 0)
        return dls_read_at(file->fd, file->path, offset, size, out);
    if (file->is_sealed && file->map) {
        memcpy(out, file->map + offset, size);
        return true;
    }
    DLS_CLEANUP(dls_close) int fd = dls_open(file->path, O_RDONLY | O_NONBLOCK);
    return confirm_reopened(file, fd) && dls_read_at(fd, file->path, offset, size, out);
}

dls_extent dls_file_checksums_of(const dls_file *file, dls_extent bytes)
{
    uint64_t first = bytes.offset / DLS_PAGE, last = (bytes.offset + bytes.size - 1) / DLS_PAGE;
    return (dls_extent){file->checksums + (first - 1) * sizeof(uint32_t),
                        (last - first + 1) * sizeof(uint32_t)};
}

bool dls_file_pages_are_checked(const dls_file *file, uint64_t first, uint64_t last)
{
    for (uint64_t word = first / 64; word <= last / 64; word++) {
        uint64_t wanted = UINT64_MAX;
        if (word == first / 64)
            wanted <<= first % 64;
        if (word == last / 64)
            wanted &= UINT64_MAX >> (63 - last % 64);
        if (~atomic_load_explicit(&file->checked[word], memory_order_relaxed) & wanted)
            return false;
    }
    return true;
}

bool dls_page_check(const uint8_t *page, uint64_t number, const void *checksum)
{
    uint32_t found = (uint32_t)dls_checksum_page(page, number);
    return memcmp(&found, checksum, sizeof found) == 0 ||
           dls_fail(DLS_CORRUPT, "the page at byte %" PRIu64 " fails its checksum",
                    number * DLS_PAGE);
}

static bool check_page(const dls_file *file, const uint8_t *page, uint64_t number,
                       const void *checksum)
{
    if (dls_file_page_is_checked(file, number))
        return true;
    if (file->verifies && !dls_page_check(page, number, checksum))
        return false;
    atomic_fetch_or_explicit(&file->checked[number / 64], (uint64_t)1 << number % 64,
                             memory_order_relaxed);
    return true;
}

/* A cold fault reads a whole window around itself. That suits a scan, but not one record. */
static void ask_for_exactly(const dls_file *file, uint64_t first, uint64_t last)
{
    static _Thread_local uint64_t previous_last;
    bool is_scan = first - previous_last <= 2 && last - first < PAGES_AT_ONCE;
    previous_last = last;
    if (is_scan || file->system.is_in_memory || last - first < 2)
        return;
    uint64_t end = (last + 1) * DLS_PAGE;
    for (uint64_t at = first * DLS_PAGE & -(uint64_t)getpagesize(); at < end; at += ADVICE_PIECE)
        (void)DLS_SYS(madvise, (void *)(file->map + at), dls_min(end - at, ADVICE_PIECE),
                      MADV_WILLNEED);
}

bool dls_file_check_mapped(const dls_file *file, uint64_t offset, uint64_t size)
{
    uint64_t first = offset / DLS_PAGE, last = (offset + size - 1) / DLS_PAGE;
    const uint8_t *sums =
        file->map + dls_file_checksums_of(file, (dls_extent){offset, size}).offset;
    for (uint64_t page = first; page <= last; page++, sums += sizeof(uint32_t)) {
        if ((page - first) % PAGES_ADVISED == 0)
            ask_for_exactly(file, page, dls_min(last, page + PAGES_ADVISED - 1));
        if (!check_page(file, file->map + page * DLS_PAGE, page, sums))
            return false;
    }
    return true;
}

static bool read_pages(const dls_file *file, uint64_t first, uint64_t count, uint8_t *pages,
                       uint32_t *sums)
{
    if (file->object)
        return dls_remote_read_afresh(file, first, count, pages, sums);
    dls_extent bytes = {first * DLS_PAGE, count * DLS_PAGE};
    dls_extent checksums = dls_file_checksums_of(file, bytes);
    return dls_file_read_raw(file, bytes.offset, bytes.size, pages) &&
           dls_file_read_raw(file, checksums.offset, checksums.size, sums);
}

static bool read_and_check(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    uint64_t end = offset + size, end_page = (end - 1) / DLS_PAGE + 1;
    DLS_SCOPED uint8_t *pages =
        dls_alloc(dls_min(end_page - offset / DLS_PAGE, PAGES_AT_ONCE) * DLS_PAGE);
    if (!pages)
        return false;
    while (offset < end) {
        uint32_t sums[PAGES_AT_ONCE];
        uint64_t first = offset / DLS_PAGE, count = dls_min(end_page - first, PAGES_AT_ONCE);
        if (!read_pages(file, first, count, pages, sums))
            return false;
        for (uint64_t i = 0; i < count; i++)
            if (!check_page(file, pages + i * DLS_PAGE, first + i, &sums[i]))
                return false;
        uint64_t piece = dls_min(end, (first + count) * DLS_PAGE) - offset;
        memcpy(out, pages + offset % DLS_PAGE, piece);
        out = (uint8_t *)out + piece;
        offset += piece;
    }
    return true;
}

/* A store that is copied over this one brings its own checksums, and its header comes first. */
bool dls_file_confirm(const dls_file *file)
{
    if (file->map || file->object || !file->verifies)
        return true;
    uint64_t found;
    return dls_file_read_raw(file, offsetof(dls_header, checksum), sizeof found, &found) &&
           (found == file->header_checksum ||
            dls_fail(DLS_CORRUPT, "the file was overwritten after it was opened"));
}

bool dls_file_read_unconfirmed(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    if (size == 0)
        return true;
    if (file->object)
        return dls_remote_read(file, offset, size, out);
    bool is_checked = dls_file_is_checked(file, offset, size);
    if (!file->map && (is_checked || !file->verifies))
        return dls_file_read_raw(file, offset, size, out);
    if (!file->map)
        return read_and_check(file, offset, size, out);
    if (!is_checked && !dls_file_check_mapped(file, offset, size))
        return false;
    memcpy(out, file->map + offset, size);
    return true;
}

bool dls_file_read(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    return dls_file_read_unconfirmed(file, offset, size, out) &&
           (size == 0 || dls_file_confirm(file));
}

bool dls_file_recheck(const dls_file *file, uint64_t first_page, uint64_t page_count, bool *sound)
{
    uint64_t most = dls_min(page_count, file->object ? REMOTE_PAGES_AT_ONCE : PAGES_AT_ONCE);
    DLS_SCOPED uint8_t *pages = dls_alloc(most * DLS_PAGE);
    DLS_SCOPED uint32_t *sums = dls_alloc(most * sizeof *sums);
    if (!pages || !sums)
        return false;
    for (uint64_t done = 0; done < page_count; done += most) {
        uint64_t first = first_page + done, count = dls_min(page_count - done, most);
        if (!read_pages(file, first, count, pages, sums))
            return false;
        for (uint64_t i = 0, page = first; i < count; i++, page++) {
            sound[done + i] = dls_page_check(pages + i * DLS_PAGE, page, &sums[i]);
            /* Whatever passed before must now fail for readers too. */
            if (!sound[done + i])
                atomic_fetch_and(&file->checked[page / 64], ~((uint64_t)1 << page % 64));
        }
    }
    return true;
}
