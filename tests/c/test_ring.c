/* The cache's ring, against a model that lists the pages in the order in which they were put. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/random.h"
#include "base/sys.h"
#include "check.h"
#include "remote/cache.h"

#define SCOPED_RING DLS_CLEANUP(close_ring) dls_ring

enum {
    SMALL = DLS_SMALLEST_RING,
    LARGE = 4 << 20,
    OBJECTS = 3,
    OBJECT_PAGES = 700,
    LONGEST_RUN = 300,
    PROCESSES = 3,
};

static uint8_t pages[OBJECTS][OBJECT_PAGES][DLS_PAGE], out[LONGEST_RUN * DLS_PAGE];
static uint64_t seed;

static uint64_t draw_below(uint64_t bound)
{
    return dls_random_below(dls_random_mix(1, seed++), bound);
}

static dls_pages draw_pages(void)
{
    uint64_t count = 1 + draw_below(draw_below(20) ? 40 : LONGEST_RUN);
    return (dls_pages){draw_below(OBJECTS), draw_below(OBJECT_PAGES - count + 1), count};
}

static dls_ring new_ring(uint64_t size)
{
    dls_ring ring = {.fd = memfd_create("ring", 0)};
    CHECK(dls_ring_prepare(&ring, size, false));
    return ring;
}

static void close_ring(dls_ring *ring)
{
    dls_close(&ring->fd);
}

static uint64_t size_of(const dls_ring *ring)
{
    struct stat status;
    CHECK(fstat(ring->fd, &status) == 0);
    return (uint64_t)status.st_size;
}

static bool put(dls_ring *ring, dls_pages run)
{
    return dls_ring_put(ring, run, pages[run.object][run.first]);
}

static uint64_t if_right(dls_pages run, uint64_t count)
{
    CHECK(count <= run.count && memcmp(out, pages[run.object][run.first], count * DLS_PAGE) == 0);
    return count;
}

static uint64_t get(dls_ring *ring, dls_pages run)
{
    return if_right(run, dls_ring_get(ring, run, out));
}

static bool seems_there(dls_ring *ring, uint64_t object, uint64_t page, uint64_t more)
{
    bool is_there = false;
    dls_ring_find(ring, (dls_pages){object, page, 1}, more, &is_there);
    return is_there;
}

static void expect_it_works(dls_ring *ring, uint64_t size)
{
    dls_pages run = {0, 10, 100};
    CHECK(put(ring, run) && get(ring, run) == run.count && size_of(ring) <= size);
}

static void it_holds_the_newest_pages(void)
{
    for (uint64_t size = SMALL; size <= LARGE; size = size * 3 / 2 + 1) {
        SCOPED_RING ring = new_ring(size);
        uint64_t head = 0, slots = dls_ring_capacity(&ring) / DLS_PAGE;
        uint64_t lapses_at[OBJECTS][OBJECT_PAGES] = {0};
        CHECK(slots * DLS_PAGE > size * 95 / 100);
        while (head < 5 * slots) {
            dls_pages run = draw_pages();
            CHECK(put(&ring, run) && size_of(&ring) <= size);
            for (uint64_t page = run.first; page < run.first + run.count; page++)
                lapses_at[run.object][page] = ++head + slots;

            run = draw_pages();
            const uint64_t *lapses = &lapses_at[run.object][run.first];
            uint64_t held = 0, more = draw_below(slots);
            while (held < run.count && lapses[held] > head)
                held++;
            /* A page that has lapsed is still found if the same has come to lie in its place. */
            CHECK(get(&ring, run) >= held);
            bool is_there[LONGEST_RUN] = {0};
            dls_ring_find(&ring, run, more * DLS_PAGE, is_there);
            for (uint64_t i = 0; i < run.count; i++)
                CHECK_EQUAL(is_there[i], lapses[i] > head + more);
        }
    }
}

static void use_at_random(dls_ring *ring, uint64_t rounds)
{
    for (uint64_t i = 0; i < rounds; i++) {
        CHECK(put(ring, draw_pages()));
        get(ring, draw_pages());
        seems_there(ring, 0, draw_below(OBJECT_PAGES), 0);
    }
}

static void await_success(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void end(pid_t child)
{
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

static void processes_lose_none_of_each_others_pages(void)
{
    SCOPED_RING ring = new_ring(16 << 20);
    pid_t children[OBJECTS];
    for (uint64_t object = 0; object < OBJECTS; object++)
        if ((children[object] = fork()) == 0) {
            for (uint64_t page = 0; page < OBJECT_PAGES; page += 100)
                CHECK(put(&ring, (dls_pages){object, page, 100}));
            _exit(0);
        }
    uint64_t found = 0;
    for (uint64_t object = 0; object < OBJECTS; object++)
        await_success(children[object]);
    for (uint64_t i = 0; i < OBJECTS * OBJECT_PAGES; i++)
        found += get(&ring, (dls_pages){i % OBJECTS, i / OBJECTS, 1});
    /* A race for a place in a bucket, or a lock that is held too long, may cost a few. */
    CHECK(found >= OBJECTS * OBJECT_PAGES * 9 / 10);
}

static void processes_that_resize_and_die_give_no_wrong_page(void)
{
    SCOPED_RING ring = new_ring(LARGE);
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        if (seed += 1 << 20, (children[i] = fork()) == 0) {
            for (int round = 0; round < 8; round++) {
                use_at_random(&ring, 20);
                CHECK(dls_ring_prepare(&ring, draw_below(2) ? SMALL : LARGE, false));
            }
            _exit(0);
        }
    use_at_random(&ring, 20);
    end(children[0]);
    for (int i = 1; i < PROCESSES; i++)
        await_success(children[i]);
    CHECK(dls_ring_prepare(&ring, SMALL, true));
    expect_it_works(&ring, LARGE);
}

static void its_size_changes_only_on_request(void)
{
    SCOPED_RING ring = new_ring(LARGE);
    dls_ring other = {.fd = ring.fd};
    dls_pages run = {1, 0, LONGEST_RUN};
    CHECK(put(&ring, run) && dls_ring_prepare(&other, SMALL, true) &&
          dls_ring_prepare(&other, LARGE, false));
    CHECK_EQUAL(get(&other, run), run.count);
    CHECK(dls_ring_prepare(&other, SMALL, false) && get(&ring, run) == 0);
    use_at_random(&ring, 50);
    expect_it_works(&ring, SMALL);
}

static int64_t countdown;
static int shared_fd;

static int shrink(const char *operation)
{
    if (strcmp(operation, "pwrite") == 0 && countdown-- == 0)
        CHECK(dls_ring_prepare(&(dls_ring){.fd = shared_fd}, SMALL, false));
    return 0;
}

static void a_put_that_meets_a_shrinking_keeps_to_the_new_size(void)
{
    for (int64_t nth = 1; nth < 4; nth++) { /* the first write is under the lock */
        SCOPED_RING ring = new_ring(LARGE);
        CHECK(put(&ring, (dls_pages){0, 0, LONGEST_RUN}));
        shared_fd = ring.fd;
        countdown = nth;
        dls_sys_fault = shrink;
        CHECK(put(&ring, (dls_pages){1, 0, 40}));
        dls_sys_fault = NULL;
        CHECK(countdown < 0);
        expect_it_works(&ring, SMALL);
    }
}

static void damage_gives_no_wrong_page_and_heals(void)
{
    for (int round = 0; round < 40; round++) {
        SCOPED_RING ring = new_ring(SMALL);
        use_at_random(&ring, 10);
        /* Parts of the file, in other places: the header, the tables, or anywhere. */
        uint64_t reach = (uint64_t[]){24, 4 * DLS_PAGE, SMALL - 8 * DLS_PAGE}[round % 3];
        for (int i = 0; i < 20; i++) {
            ssize_t size = pread(ring.fd, out, 1 + draw_below(dls_min(reach / 2, 2 * DLS_PAGE)),
                                 (off_t)(draw_below(5 * DLS_PAGE) & -8));
            CHECK(pwrite(ring.fd, out, (size_t)size, (off_t)(draw_below(reach) & -8)) == size);
        }
        if (round % 5 == 0)
            CHECK(ftruncate(ring.fd, (off_t)draw_below(SMALL)) == 0);
        for (int i = 0; i < 20; i++)
            get(&ring, draw_pages());
        use_at_random(&ring, 10);
        expect_it_works(&ring, SMALL);
    }
}

static void after_much_damage_no_page_seems_to_be_there(void)
{
    SCOPED_RING ring = new_ring(SMALL);
    CHECK(put(&ring, (dls_pages){0, 0, 200}) && ftruncate(ring.fd, 8 * DLS_PAGE) == 0);
    CHECK(seems_there(&ring, 0, 199, 0));
    for (uint64_t page = 100; page < 199; page++)
        CHECK_EQUAL(get(&ring, (dls_pages){0, page, 1}), 0);
    CHECK(put(&ring, (dls_pages){1, 0, 1}) && !seems_there(&ring, 0, 199, 0));
}

static int fill_the_disk(const char *operation)
{
    return strcmp(operation, "pwrite") == 0 && countdown-- == 0 ? ENOSPC : 0;
}

static void memory_stands_in_for_a_full_disk(void)
{
    dls_pages before = {0, 0, 50}, after = {0, 50, 50}, both = {0, 0, 100};
    for (int64_t nth = 0; nth == 0 || countdown < 0; nth++) {
        dls_cache *cache =
            dls_cache_new(memfd_create("disk", 0), LARGE, false, memfd_create("memory", 0), SMALL);
        CHECK(cache);
        dls_cache_put(cache, before, pages[0][before.first]);
        countdown = nth;
        dls_sys_fault = fill_the_disk;
        dls_cache_put(cache, after, pages[0][after.first]);
        dls_sys_fault = NULL;
        CHECK_EQUAL(dls_cache_trouble(cache), countdown < 0 ? ENOSPC : 0);
        CHECK_EQUAL(if_right(both, dls_cache_get(cache, both, out)), both.count);
        bool is_there[100];
        dls_cache_find(cache, both, 0, is_there);
        CHECK(!memchr(is_there, false, sizeof is_there));
        dls_cache_release(cache);
    }
}

static int count_locks(const char *operation)
{
    countdown += strcmp(operation, "fcntl") == 0;
    return 0;
}

static int stop_at_a_write(const char *operation)
{
    return strcmp(operation, "pwrite") == 0 ? raise(SIGSTOP) : 0;
}

static void a_stopped_process_keeps_its_claims_and_holds_a_put_up_once(void)
{
    SCOPED_RING ring = new_ring(SMALL);
    dls_pages claimed = {1 << 20, 10, 10};
    pid_t child = fork();
    if (child == 0) {
        dls_sys_fault = stop_at_a_write; /* which is that of the header, under the lock */
        _exit(dls_ring_claim(&ring, claimed) && put(&ring, (dls_pages){0, 0, 1}));
    }
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    bool is_held = !dls_ring_claim(&ring, (dls_pages){claimed.object, 19, 5});
    bool are_others_free = dls_ring_claim(&ring, (dls_pages){claimed.object, 20, 5}) &&
                           dls_ring_claim(&ring, (dls_pages){2 << 20, 10, 10});
    bool is_put = put(&ring, (dls_pages){1, 0, 1});
    countdown = 0;
    dls_sys_fault = count_locks;
    is_put &= put(&ring, (dls_pages){1, 1, 1});
    dls_sys_fault = NULL;
    end(child);
    CHECK(is_held && are_others_free && dls_ring_claim(&ring, claimed));
    CHECK(is_put && countdown < 5 && get(&ring, (dls_pages){1, 0, 2}) == 2);
}

int main(void)
{
    for (uint64_t i = 0; i < sizeof pages / sizeof i; i++)
        memcpy((uint8_t *)pages + i * sizeof i, &(uint64_t){dls_random_mix(0, i)}, sizeof i);
    RUN(it_holds_the_newest_pages);
    RUN(processes_lose_none_of_each_others_pages);
    RUN(processes_that_resize_and_die_give_no_wrong_page);
    RUN(its_size_changes_only_on_request);
    RUN(a_put_that_meets_a_shrinking_keeps_to_the_new_size);
    RUN(damage_gives_no_wrong_page_and_heals);
    RUN(after_much_damage_no_page_seems_to_be_there);
    RUN(memory_stands_in_for_a_full_disk);
    RUN(a_stopped_process_keeps_its_claims_and_holds_a_put_up_once);
}
