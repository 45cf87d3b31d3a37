#include "view/preload.h"

/* Small records cost little but their misses of the cache and the TLB. In a tight loop like these,
 * the processor waits for many at once. */
void dls_preload_records(const dls_arena *arena, const int64_t *indices, uint64_t count)
{
    count = arena->windows ? 0 : dls_min(count, DLS_PRELOAD_BURST);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = (uint64_t)indices[i];
        const dls_store *store = dls_arena_store_of(arena, &index);
        if (store->file.map && dls_store_has_index(store))
            __builtin_prefetch(store->file.map + dls_store_entry_extent(store, index).offset);
    }
    dls_bytes records[DLS_PRELOAD_BURST];
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = (uint64_t)indices[i];
        const dls_store *store = dls_arena_store_of(arena, &index);
        dls_entry entry;
        records[i].size = 0;
        if (store->file.map && dls_store_entry(store, index, &entry))
            records[i] = (dls_bytes){store->file.map + entry.offset, dls_form_size(entry.form)};
    }
    for (uint64_t i = 0; i < count; i++)
        if (records[i].size)
            dls_preload(records[i].data, records[i].size);
}
