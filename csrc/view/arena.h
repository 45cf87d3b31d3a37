/* One numbered sequence of records: those of one or more stores, or windows over another arena.
 * Any number of threads may read it at once. */
#ifndef DLS_ARENA_H
#define DLS_ARENA_H

#include "store/record.h"

typedef struct dls_windows dls_windows;

/* What recent fetches have shown about the page cache; see prefetch.c. */
typedef struct {
    _Atomic uint32_t clean_fetches;
    _Atomic uint64_t probed_at;
} dls_warmth;

typedef struct dls_arena {
    uint64_t count;
    dls_store *stores;
    uint64_t *starts; /* the number of each store's first record, and then the total */
    uint32_t store_count;
    uint32_t features;                /* of any store */
    bool is_in_memory, mincore_works; /* for all stores */
    dls_windows *windows;             /* if set, the arena has no stores of its own */
    dls_warmth foreground, background;
    atomic_bool is_unwanted; /* tells the prefetcher that nobody will read it again */
    _Atomic uint32_t references;
} dls_arena;

/* Opens fds[i] in place of paths[i] where it is not negative. */
dls_arena *dls_arena_open(const char *const *paths, const int *fds, uint32_t count,
                          dls_open_options options) DLS_CHECKED;
dls_arena *dls_arena_retain(dls_arena *arena);
void dls_arena_release(dls_arena *arena);

/* Puts the record's file, number and source name before the last error. Returns false. */
bool dls_arena_blame(const dls_arena *arena, uint64_t index);

/* The store that holds a record; *index becomes the record's number there. */
static inline const dls_store *dls_arena_store_of(const dls_arena *arena, uint64_t *index)
{
    uint32_t low = 0;
    for (uint32_t span = arena->store_count; span > 1; span -= span / 2)
        low += arena->starts[low + span / 2] <= *index ? span / 2 : 0;
    *index -= arena->starts[low];
    return &arena->stores[low];
}

bool dls_windows_open_record(const dls_windows *windows, uint64_t index, dls_scratch *scratch,
                             dls_record *record) DLS_CHECKED;

/* Opens a record below `count`. It is valid until `scratch` is reset. */
DLS_CHECKED static inline bool dls_arena_open_record(const dls_arena *arena, uint64_t index,
                                                     dls_scratch *scratch, dls_record *record)
{
    if (arena->windows)
        return dls_windows_open_record(arena->windows, index, scratch, record);
    const dls_store *store = dls_arena_store_of(arena, &index);
    dls_entry entry;
    return dls_store_entry(store, index, &entry) && dls_record_open(store, entry, scratch, record);
}

#endif
