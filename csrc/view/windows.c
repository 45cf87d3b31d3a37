#include "store/payload.h"
#include "view/kinds.h"

enum {
    SMALL_RECORD = 128 << 10,
    MOST_REMEMBERED = 4096
};

/* Where a record's rows lie in a mapping, once a window has found them. `file` is set last. */
typedef struct {
    const dls_file *_Atomic file;
    _Atomic uint64_t offset;
} mapped_array;

typedef struct {
    dls_view view;
    dls_finder finder;
    dls_offsets offsets;
    uint64_t stride, row_size;
    mapped_array found[]; /* for the first MOST_REMEMBERED records */
} windows;

/* The rows of a window that lie in one record. */
typedef struct {
    dls_holder span;
    uint64_t first_row, rows;
    uint64_t done; /* the window's rows before these */
    /* Once it is opened: */
    dls_record record;
    dls_payload payload;
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS];
} part;

/* The part that begins after `done` rows, where any before that was found last. */
static bool find_part(const windows *self, uint64_t window, part *part)
{
    uint64_t row = window * self->stride + part->done;
    if (!(part->done ? dls_offsets_next(&self->offsets, &part->span)
                     : dls_offsets_find(&self->offsets, row, &part->span)))
        return false;
    part->first_row = row - part->span.start;
    part->rows = dls_min(part->span.end - row, self->view.layout.shape[0] - part->done);
    return true;
}

static bool open_part(const windows *self, dls_scratch *scratch, part *part)
{
    const dls_node *window = &self->view.layout;
    dls_value values[DLS_MAX_DEPTH + 1], *value = &values[self->finder.last];
    if (!dls_view_open(self->view.sources[0], part->span.index, scratch, &part->record) ||
        !dls_finder_run(&self->finder, &part->record, values))
        return false;
    if (!value->node || !dls_node_is_array(value->node) || value->node->count != window->count ||
        value->node->item_size != window->item_size)
        return dls_fail_malformed("a field does not match the schema");
    if (!dls_payload_parse(value->record, value->node, &value->cursor, &part->payload))
        return false;
    uint64_t record_rows = part->span.end - part->span.start;
    for (uint32_t axis = 0; axis < window->count; axis++) {
        if (part->payload.shape[axis] != (axis ? window->shape[axis] : record_rows))
            return dls_fail_malformed("a field does not match the schema");
        part->start[axis] = axis ? 0 : part->first_row;
        part->count[axis] = axis ? window->shape[axis] : part->rows;
    }
    return true;
}

/* For a part that is a whole window: sets *rows, if they lie in a mapping, or else opens it. */
static bool find_rows(const windows *self, dls_scratch *scratch, part *part, const uint8_t **rows)
{
    mapped_array spare = {NULL, 0};
    mapped_array *found = part->span.index < MOST_REMEMBERED
                              ? (mapped_array *)&self->found[part->span.index]
                              : &spare;
    uint64_t skipped = part->first_row * self->row_size;
    if (!found->file) {
        if (!open_part(self, scratch, part))
            return false;
        if (!dls_payload_is_mapped(&part->payload))
            return true;
        if (part->payload.storage == DLS_INLINE)
            return (*rows = part->payload.data + skipped) != NULL;
        found->offset = part->payload.blob.offset;
        found->file = &part->payload.record->store->file;
    }
    *rows = dls_file_peek(found->file, found->offset + skipped, self->view.layout.size, NULL);
    return *rows != NULL;
}

static bool open_window(const dls_view *view, uint64_t index, dls_scratch *scratch,
                        dls_record *record)
{
    const windows *self = (const windows *)view;
    uint64_t size = view->layout.size;
    dls_record_begin(record, &view->layout, false);
    uint8_t *joined = NULL;
    part part;
    for (part.done = 0; part.done < view->layout.shape[0]; part.done += part.rows) {
        const uint8_t *rows = NULL;
        if (!find_part(self, index, &part))
            return false;
        if (!(part.rows == view->layout.shape[0] ? find_rows(self, scratch, &part, &rows)
                                                 : open_part(self, scratch, &part)))
            return dls_view_blame(view->sources[0], part.span.index);
        if (rows) {
            record->values = dls_cursor_over(rows, size);
            return record->is_mapped = true;
        }
        if (!joined && !(joined = dls_scratch_take(scratch, size)))
            return false;
        if (!dls_payload_read_box(&part.payload, part.start, part.count,
                                  joined + part.done * self->row_size))
            return dls_view_blame(view->sources[0], part.span.index);
        record->values = dls_cursor_over(joined, size);
    }
    return true;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    const windows *self = (const windows *)view;
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    part part;
    for (part.done = 0; planner->ranges && part.done < view->layout.shape[0];
         part.done += part.rows) {
        if (!find_part(self, index, &part))
            return;
        if (!dls_view_plan_if_small(view->sources[0], part.span.index, SMALL_RECORD,
                                    planner->ranges) &&
            open_part(self, &scratch, &part))
            (void)!dls_payload_plan_box(&part.payload, part.start, part.count, planner->ranges);
    }
}

static void blame(const dls_view *view, uint64_t index)
{
    (void)view;
    dls_error_add_place("window %lu", index);
}

static void free_finder(dls_view *view)
{
    dls_finder_free(&((windows *)view)->finder);
}

dls_view *dls_windows_new(dls_view *source, dls_finder finder, const dls_stretch *stretches,
                          uint64_t stretch_count, uint64_t stride, dls_array_type type)
{
    static const dls_view_kind kind = {NULL, open_window, plan, blame, free_finder};
    uint64_t remembered = dls_min(source->count, MOST_REMEMBERED);
    windows *self =
        dls_view_new(&kind, sizeof *self + remembered * sizeof *self->found, &source, 1);
    if (!self) {
        dls_finder_free(&finder);
        return NULL;
    }
    dls_view *view = &self->view;
    self->finder = finder;
    self->stride = stride;
    if (!dls_view_make_layout(view, type, &view->layout) ||
        !dls_offsets_keep(view, stretches, stretch_count, &self->offsets))
        return dls_view_if(false, view);
    uint64_t rows = dls_offsets_rows(&self->offsets), length = type.shape[0];
    self->row_size = view->layout.size / length;
    view->count = rows < length ? 0 : (rows - length) / stride + 1;
    view->read_size = view->layout.size;
    view->is_assembled = true;
    return view;
}
