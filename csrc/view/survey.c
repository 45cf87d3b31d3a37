#include "view/survey.h"

#include "view/prefetch.h"

typedef struct {
    dls_planner planner;
    uint64_t hash; /* 0 for a layout that is the record's own */
    bool is_read;
} layout_finder;

static void note_layout(dls_planner *planner, const dls_store *store, uint64_t index)
{
    layout_finder *self = (layout_finder *)planner;
    dls_entry entry;
    self->is_read = dls_store_entry(store, index, &entry);
    if (self->is_read && dls_form_layout(entry.form) < store->layout_count)
        self->hash = store->layouts[dls_form_layout(entry.form)].hash;
}

bool dls_survey(const dls_view *view, const int64_t *indices, uint64_t count, dls_buffer *examples)
{
    if (view->session)
        dls_prefetch_entries(view, indices, count);
    DLS_CLEANUP(dls_table_free) dls_table seen = {0};
    for (uint64_t i = 0; i < count && !examples->failed; i++) {
        layout_finder found = {.planner.add_record = note_layout, .is_read = true};
        dls_view_plan(view, (uint64_t)indices[i], &found.planner);
        if (!found.is_read)
            return dls_view_blame(view, (uint64_t)indices[i]);
        dls_bytes key = {(const uint8_t *)&found.hash, sizeof found.hash};
        uint32_t number = dls_table_find(&seen, 0, key);
        if (number != DLS_ABSENT) {
            DLS_ITEMS(dls_example, examples)[number].count++;
            continue;
        }
        if (found.hash && !dls_table_add(&seen, 0, key, DLS_COUNT(dls_example, examples)))
            return false;
        dls_buffer_put(examples, &(dls_example){indices[i], 1}, sizeof(dls_example));
    }
    return !examples->failed;
}
