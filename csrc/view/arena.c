#include "view/arena.h"

#include <inttypes.h>

#include "view/windows.h"

static bool open_stores(dls_arena *arena, const char *const *paths, const int *fds, uint32_t count,
                        dls_open_options options)
{
    arena->stores = dls_alloc_zeroed(count, sizeof *arena->stores);
    arena->starts = dls_alloc_zeroed((size_t)count + 1, sizeof *arena->starts);
    if (!arena->stores || !arena->starts)
        return false;
    arena->is_in_memory = arena->mincore_works = true;
    for (uint32_t i = 0; i < count; i++) {
        dls_store *store = &arena->stores[i];
        if (!dls_store_open(paths[i], fds[i], options, store))
            return false;
        arena->store_count++;
        arena->count += store->record_count;
        arena->starts[i + 1] = arena->count;
        arena->mincore_works &= store->file.mincore_works;
        arena->features |= store->features;
        arena->is_in_memory &= store->file.is_in_memory && !(store->features & DLS_FEATURE_LINKS);
    }
    return true;
}

dls_arena *dls_arena_open(const char *const *paths, const int *fds, uint32_t count,
                          dls_open_options options)
{
    dls_arena *arena = dls_alloc_zeroed(1, sizeof *arena);
    if (!arena)
        return NULL;
    arena->references = 1;
    if (open_stores(arena, paths, fds, count, options))
        return arena;
    dls_arena_release(arena);
    return NULL;
}

dls_arena *dls_arena_retain(dls_arena *arena)
{
    arena->references++;
    return arena;
}

void dls_arena_release(dls_arena *arena)
{
    if (!arena || --arena->references > 0)
        return;
    for (uint32_t i = 0; i < arena->store_count; i++)
        dls_store_close(&arena->stores[i]);
    dls_windows_free(arena->windows);
    dls_free(arena->stores);
    dls_free(arena->starts);
    dls_free(arena);
}

bool dls_arena_blame(const dls_arena *arena, uint64_t index)
{
    if (arena->windows)
        return dls_fail_at("window %" PRIu64, index);
    uint64_t own_index = index;
    const dls_store *store = dls_arena_store_of(arena, &own_index);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_error cause = *dls_error_last();
    dls_bytes name;
    if (!dls_store_name(store, own_index, &scratch, &name))
        name.size = 0;
    *dls_error_last() = cause;
    if (name.size)
        return dls_fail_at("%s: record %" PRIu64 " (%.*s)", store->file.path, index,
                           (int)dls_min(name.size, 1024), name.data);
    return dls_fail_at("%s: record %" PRIu64, store->file.path, index);
}
