#include "view/preload.h"

enum {
    MOST_STORED = 4 * DLS_PRELOAD_BURST /* a joined record has several */
};

typedef struct {
    dls_planner planner;
    uint64_t count;
    dls_address records[MOST_STORED];
} preloader;

static void preload_entry(dls_planner *planner, const dls_store *store, uint64_t index)
{
    preloader *self = (preloader *)planner;
    if (!store->file.map || self->count == MOST_STORED)
        return;
    self->records[self->count++] = (dls_address){store, index};
    if (dls_store_has_index(store))
        __builtin_prefetch(store->file.map + dls_store_entry_extent(store, index).offset);
}

/* Small records cost little but their misses of the cache and the TLB. In a tight loop like these,
 * the processor waits for many at once. */
void dls_preload_records(const dls_view *view, const int64_t *indices, uint64_t count,
                         bool only_tables)
{
    if (only_tables && !view->has_tables)
        return;
    preloader self;
    self.planner = (dls_planner){.add_record = preload_entry};
    self.count = 0;
    for (uint64_t i = 0; i < dls_min(count, DLS_PRELOAD_BURST); i++)
        dls_view_plan(view, (uint64_t)indices[i], &self.planner);
    if (only_tables)
        return;
    dls_entry entries[MOST_STORED];
    for (uint64_t i = 0; i < self.count; i++)
        if (!dls_store_entry(self.records[i].store, self.records[i].index, &entries[i]))
            entries[i] = (dls_entry){0};
    for (uint64_t i = 0; i < self.count; i++)
        dls_preload(self.records[i].store->file.map + entries[i].offset,
                    dls_form_size(entries[i].form));
}
