#include "view/kinds.h"

typedef struct {
    dls_view view;
    const uint8_t *data;
} rows;

static bool open_record(const dls_view *view, uint64_t index, dls_scratch *scratch,
                        dls_record *record)
{
    (void)scratch;
    uint64_t size = view->layout.size;
    dls_record_begin(record, &view->layout, true);
    record->values = dls_cursor_over(((const rows *)view)->data + index * size, size);
    return true;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    (void)view, (void)index, (void)planner;
}

/* Memory cannot be damaged, and has no name to give. */
static void blame(const dls_view *view, uint64_t index)
{
    (void)view, (void)index;
}

dls_view *dls_rows_new(const void *data, uint64_t count, dls_array_type type)
{
    static const dls_view_kind kind = {NULL, open_record, plan, blame, NULL};
    rows *self = dls_view_new(&kind, sizeof *self, NULL, 0);
    if (!self)
        return NULL;
    self->data = data;
    self->view.count = count;
    return dls_view_if(dls_view_make_layout(&self->view, type, &self->view.layout), &self->view);
}
