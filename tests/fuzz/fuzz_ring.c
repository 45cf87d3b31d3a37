/* The cache's file, overwritten between puts and gets. A get must give the right pages or none.
 * The input is a list of steps. */
#include "fuzz.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/random.h"
#include "remote/ring.h"

enum {
    LONGEST_RUN = 64,
    MOST_STEPS = 40,
    TABLES = 3 * DLS_PAGE, /* the header, the buckets and the hashes */
};

typedef struct {
    uint8_t kind, object, first, count;
    uint32_t offset;
    uint64_t value;
} step;

static uint64_t word_of(dls_pages run, uint64_t i)
{
    return dls_random_mix(run.object, run.first + i);
}

static void take(step step, dls_ring *ring)
{
    static uint64_t put[LONGEST_RUN][DLS_PAGE / sizeof(uint64_t)], got[sizeof put / sizeof **put];
    dls_pages run = {step.object % 2, step.first, 1 + step.count % LONGEST_RUN};
    bool is_there[LONGEST_RUN] = {0};
    uint64_t word = 0;
    for (uint64_t i = 0; i < run.count; i++)
        put[i][0] = word_of(run, i);
    switch (step.kind % 8) {
    case 0:
    case 1:
        REQUIRE(dls_ring_put(ring, run, (uint8_t *)put));
        break;
    case 2:
        REQUIRE(pwrite(ring->fd, &step.value, sizeof word, step.offset % DLS_SMALLEST_RING & -8));
        break;
    case 3: /* changes the next word of the tables that is in use */
        for (off_t at = step.offset % TABLES & -8; !word && at < TABLES + DLS_PAGE; at += 8)
            if (pread(ring->fd, &word, sizeof word, at) > 0 && word)
                REQUIRE(pwrite(ring->fd, &(uint64_t){word ^ step.value >> step.first % 64}, 8, at));
        break;
    case 4:
        REQUIRE(ftruncate(ring->fd, step.offset % DLS_SMALLEST_RING) == 0);
        break;
    case 5:
        REQUIRE(dls_ring_prepare(ring, DLS_SMALLEST_RING, step.value % 2));
    }
    dls_ring_find(ring, run, step.value >> step.object % 64, is_there);
    uint64_t count = dls_ring_get(ring, run, (uint8_t *)got);
    REQUIRE(count <= run.count && memcmp(got, put, count * DLS_PAGE) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dls_ring ring = {.fd = memfd_create("ring", 0)};
    REQUIRE(dls_ring_prepare(&ring, DLS_SMALLEST_RING, false));
    dls_cursor input = dls_cursor_over(data, dls_min(size, MOST_STEPS * sizeof(step)));
    for (step next; dls_cursor_copy(&input, sizeof next, &next);)
        take(next, &ring);
    struct stat status;
    REQUIRE(fstat(ring.fd, &status) == 0 && status.st_size <= DLS_SMALLEST_RING);
    dls_close(&ring.fd);
    return 0;
}
