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

/* Opens all, or the first half of that for those on servers. */
static bool open_files(dls_shards *self, const dls_shard_source *sources, uint32_t count,
                       dls_open_options options)
{
    for (const dls_shard_source *source = sources; source < sources + count; source++) {
        dls_store *store = &self->stores[self->store_count];
        if (!source->remote.object && !dls_store_open(source->path, source->fd, options, store))
            return false;
        self->store_count++;
        if (source->remote.object &&
            !dls_store_open_remote(&source->remote, options.verifies, store))
            return dls_fail_at("%s", source->remote.object->name);
    }
    return true;
}

/* The last of a set also gives the manifest and the metadata, which lie around its opening. */
static void plan_opening(const dls_store *store, dls_ranges *ranges)
{
    if (store->file.opening.size == 0)
        dls_ranges_add(ranges, &store->file, dls_store_opening(store));
    if (store->shard.number + 1 == store->shard.count) {
        dls_ranges_add(ranges, &store->file, store->sections[DLS_METADATA]);
        dls_ranges_add(ranges, &store->file, store->sections[DLS_MANIFEST]);
    }
}

static bool load_remote(dls_shards *self)
{
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    uint64_t planned = 0;
    for (uint32_t loaded = 0, i = 0; i < self->store_count; i++) {
        dls_store *store = &self->stores[i];
        if (store->file.object) {
            plan_opening(store, &ranges);
            self->view.session = store->file.object->session;
            planned += dls_store_opening(store).size + (uint64_t)4 * DLS_PAGE;
        }
        if (!planned ||
            (planned < dls_session_room(self->view.session) / 2 && i + 1 < self->store_count))
            continue;
        dls_ranges_fetch(&ranges, NULL);
        for (planned = 0; loaded <= i; loaded++) {
            store = &self->stores[loaded];
            if (store->file.object && !dls_store_load(store))
                return dls_fail_at("%s", store->file.path);
        }
    }
    return true;
}

dls_view *dls_shards_open(const dls_shard_source *sources, uint32_t count, dls_open_options options)
{
    dls_shards *self = dls_view_new(&dls_shards_kind, sizeof *self, NULL, 0);
    if (!self)
        return NULL;
    dls_view *view = &self->view;
    self->stores = dls_scratch_take(&view->memory, count * sizeof *self->stores);
    self->starts = dls_scratch_take(&view->memory, count * sizeof *self->starts);
    if (!self->stores || !self->starts || !open_files(self, sources, count, options) ||
        !load_remote(self))
        return dls_view_if(false, view);
    uint64_t size = 0;
    for (uint32_t i = 0; i < count; i++) {
        const dls_store *store = &self->stores[i];
        self->starts[i] = view->count;
        size += store->sections[DLS_RECORDS].size;
        view->count += store->record_count;
        view->features |= store->features;
        view->has_tables |= dls_store_has_index(store);
        view->mincore_works &= store->file.mincore_works || store->file.object;
        view->is_in_memory &=
            store->file.system.is_in_memory && !(store->features & DLS_FEATURE_LINKS);
    }
    view->read_size = size / dls_max(view->count, 1);
    return view;
}
