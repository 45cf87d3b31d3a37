/* The cache of remote pages: a ring on disk, and one in memory for when that cannot be written. */
#ifndef DLS_CACHE_H
#define DLS_CACHE_H

#include "remote/ring.h"

/* What one dataset's reading has cost, in its process and its workers. */
typedef struct {
    _Atomic uint64_t requests, retries, bytes_fetched, hits, misses, wait_ns;
} dls_counts;

typedef struct {
    dls_ring disk, spare;
    struct dls_cache_shared *shared; /* mapped from the start of the spare's file */
    _Atomic uint32_t references;
} dls_cache;

/* Takes both descriptors over. `disk` may be negative. `memory` is a memfd: empty, or that of the
 * cache of a parent process. */
dls_cache *dls_cache_new(int disk, uint64_t size, bool keeps_size, int memory,
                         uint64_t spare_size) DLS_CHECKED;
void dls_cache_release(dls_cache *cache);

/* 0, or the errno with which the disk has refused a write. */
int dls_cache_trouble(const dls_cache *cache);
/* The ring that is being filled. */
dls_ring *dls_cache_ring(dls_cache *cache);

/* Zeroes some counts, and returns their number. */
uint32_t dls_cache_new_counts(dls_cache *cache);
dls_counts *dls_cache_counts(dls_cache *cache, uint32_t number);

/* As for a ring, except that `is_there` is set whole. */
void dls_cache_put(dls_cache *cache, dls_pages pages, const uint8_t *data);
uint64_t dls_cache_get(dls_cache *cache, dls_pages pages, uint8_t *out);
void dls_cache_find(dls_cache *cache, dls_pages pages, uint64_t more, bool *is_there);

#endif
