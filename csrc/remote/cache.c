#include "remote/cache.h"

#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"

enum {
    MOST_COUNTS = 1 << 16,
};

typedef struct dls_cache_shared {
    _Atomic int trouble;
    _Atomic uint32_t counts_taken;
    dls_counts counts[MOST_COUNTS];
} shared;

dls_cache *dls_cache_new(int disk, uint64_t size, bool keeps_size, int memory, uint64_t spare_size)
{
    dls_cache *cache = dls_alloc(sizeof *cache);
    if (!cache) {
        dls_close(&disk);
        dls_close(&memory);
        return NULL;
    }
    *cache = (dls_cache){{.fd = disk},
                         {.fd = memory, .start = dls_round_up(sizeof(shared), DLS_PAGE)},
                         MAP_FAILED,
                         1};
    if (dls_ring_prepare(&cache->spare, spare_size, true) && !dls_sys_refuses("mmap"))
        cache->shared = mmap(NULL, sizeof(shared), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (cache->shared == MAP_FAILED) {
        dls_error_set_system(errno, "the cache");
        dls_cache_release(cache);
        return NULL;
    }
    if (!dls_ring_prepare(&cache->disk, size, keeps_size))
        cache->shared->trouble = errno;
    return cache;
}

void dls_cache_release(dls_cache *cache)
{
    if (!cache || --cache->references > 0)
        return;
    if (cache->shared != MAP_FAILED)
        munmap(cache->shared, sizeof(shared));
    dls_close(&cache->disk.fd);
    dls_close(&cache->spare.fd);
    dls_free(cache);
}

int dls_cache_trouble(const dls_cache *cache)
{
    return cache->shared->trouble;
}

dls_ring *dls_cache_ring(dls_cache *cache)
{
    return dls_cache_trouble(cache) ? &cache->spare : &cache->disk;
}

uint32_t dls_cache_new_counts(dls_cache *cache)
{
    uint32_t number = cache->shared->counts_taken++;
    *dls_cache_counts(cache, number) = (dls_counts){0};
    return number;
}

dls_counts *dls_cache_counts(dls_cache *cache, uint32_t number)
{
    return &cache->shared->counts[number % MOST_COUNTS];
}

void dls_cache_put(dls_cache *cache, dls_pages pages, const uint8_t *data)
{
    if (!dls_cache_trouble(cache) && !dls_ring_put(&cache->disk, pages, data))
        cache->shared->trouble = errno;
    /* If this fails too, readers fetch the pages again for themselves. */
    if (dls_cache_trouble(cache))
        (void)!dls_ring_put(&cache->spare, pages, data);
}

uint64_t dls_cache_get(dls_cache *cache, dls_pages pages, uint8_t *out)
{
    if (!dls_cache_trouble(cache))
        return dls_ring_get(&cache->disk, pages, out);
    uint64_t done = 0;
    for (uint64_t got = 1; got && done < pages.count; done += got) {
        dls_pages rest = {pages.object, pages.first + done, pages.count - done};
        if (!(got = dls_ring_get(&cache->spare, rest, out + done * DLS_PAGE)) && cache->disk.slots)
            got = dls_ring_get(&cache->disk, rest, out + done * DLS_PAGE);
    }
    return done;
}

void dls_cache_find(dls_cache *cache, dls_pages pages, uint64_t more, bool *is_there)
{
    bool is_full = dls_cache_trouble(cache);
    memset(is_there, 0, pages.count);
    dls_ring_find(&cache->disk, pages, is_full ? 0 : more, is_there);
    if (is_full)
        dls_ring_find(&cache->spare, pages, more, is_there);
}
