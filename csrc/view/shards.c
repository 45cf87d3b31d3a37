#include "view/kinds.h"

static inline dls_address locate(const dls_view *view, uint64_t index)
{
    const dls_shards *self = (const dls_shards *)view;
    uint64_t number = dls_find_start(self->starts, self->store_count, index);
    return (dls_address){&self->stores[number], index - self->starts[number]};
}

static bool open_record(const dls_view *view, uint64_t index, dls_scratch *scratch,
                        dls_record *record)
{
    return dls_record_open_at(locate(view, index), scratch, record);
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    dls_address at = locate(view, index);
    planner->add_record(planner, at.store, at.index);
}

static void blame(const dls_view *view, uint64_t index)
{
    dls_address at = locate(view, index);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_error cause = *dls_error_last();
    dls_bytes name;
    bool has_name = dls_store_name(at.store, at.index, &scratch, &name) && name.size;
    *dls_error_last() = cause;
    if (has_name)
        dls_error_add_place("%s: record %lu (%.*s)", at.store->file.path, index,
                            (int)dls_min(name.size, 1024), name.data);
    else
        dls_error_add_place("%s: record %lu", at.store->file.path, index);
}

static void close_stores(dls_view *view)
{
    dls_shards *self = (dls_shards *)view;
    for (uint32_t i = 0; i < self->store_count; i++)
        dls_store_close(&self->stores[i]);
}

const dls_view_kind dls_shards_kind = {NULL, open_record, plan, blame, close_stores};

dls_view *dls_shards_open(const char *const *paths, const int *fds, uint32_t count,
                          dls_open_options options)
{
    dls_shards *self = dls_view_new(&dls_shards_kind, sizeof *self, NULL, 0);
    if (!self)
        return NULL;
    dls_view *view = &self->view;
    self->stores = dls_scratch_take(&view->memory, count * sizeof *self->stores);
    self->starts = dls_scratch_take(&view->memory, count * sizeof *self->starts);
    for (uint32_t i = 0; self->stores && self->starts && i < count; i++) {
        dls_store *store = &self->stores[i];
        if (!dls_store_open(paths[i], fds[i], options, store))
            break;
        self->starts[self->store_count++] = view->count;
        view->count += store->record_count;
        view->features |= store->features;
        view->has_tables |= dls_store_has_index(store);
        view->mincore_works &= store->file.mincore_works;
        view->is_in_memory &= store->file.is_in_memory && !(store->features & DLS_FEATURE_LINKS);
    }
    return dls_view_if(self->store_count == count, view);
}
