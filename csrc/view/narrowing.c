#include "view/kinds.h"

enum {
    SMALL_RECORD = 32 << 10
};

typedef struct {
    dls_view view;
    dls_finder finder;
    const uint32_t *fields;
    uint32_t field_count;
} narrowing;

static bool open_record(const dls_view *view, uint64_t index, dls_scratch *scratch,
                        dls_record *record)
{
    return dls_view_open(view->sources[0], index, scratch, record);
}

/* False for a value whose payloads it would take a walk to find. */
static bool plan_value(dls_value value, const dls_planner *planner)
{
    dls_payload payload;
    if (!value.node || value.node->tag == DLS_VARINT)
        return true;
    if (value.node->tag == DLS_LIST)
        return dls_list_is_packed(value.node) || value.node->count == 0;
    if (dls_node_has_fields(value.node))
        return value.node->is_fixed;
    if (dls_payload_parse(value.record, value.node, &value.cursor, &payload) &&
        payload.storage == DLS_APART && payload.blob.size <= planner->largest)
        dls_ranges_add(planner->ranges, &value.record->store->file, payload.blob);
    return true;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    const narrowing *self = (const narrowing *)view;
    bool is_whole = !planner->ranges;
    if (!is_whole &&
        !dls_view_plan_if_small(view->sources[0], index, SMALL_RECORD, planner->ranges)) {
        DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
        dls_record record;
        dls_value *values = dls_scratch_take(&scratch, (self->finder.last + 1UL) * sizeof *values);
        if (values && open_record(view, index, &scratch, &record) &&
            dls_finder_run(&self->finder, &record, values))
            for (uint32_t i = 0; i < self->field_count; i++)
                is_whole |= !plan_value(values[self->fields[i]], planner);
    }
    if (is_whole)
        dls_view_plan(view->sources[0], index, planner);
}

static void blame(const dls_view *view, uint64_t index)
{
    dls_view_blame(view->sources[0], index);
}

static void free_finder(dls_view *view)
{
    dls_finder_free(&((narrowing *)view)->finder);
}

dls_view *dls_narrowing_new(dls_view *source, dls_finder finder, const uint32_t *fields,
                            uint32_t field_count)
{
    static const dls_view_kind kind = {NULL, open_record, plan, blame, free_finder};
    narrowing *self = dls_view_new(&kind, sizeof *self, &source, 1);
    if (!self) {
        dls_finder_free(&finder);
        return NULL;
    }
    self->view.count = source->count;
    self->finder = finder;
    self->field_count = field_count;
    self->fields = dls_view_keep(&self->view, fields, field_count * sizeof *fields);
    return dls_view_if(self->fields, &self->view);
}
