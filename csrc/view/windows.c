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
    uint64_t *starts; /* the rows before each of the source's records, and then the total */
    uint64_t stride, row_size;
    mapped_array found[]; /* for the first MOST_REMEMBERED records */
} windows;

/* The rows of a window that lie in one record. */
typedef struct {
    uint64_t index, first_row, rows;
    uint64_t done; /* the window's rows before these */
    /* Once it is opened: */
    dls_record record;
    dls_payload payload;
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS];
} part;

/* Moves on to a window's next part; false after the last. Begin with `done` and `rows` at 0. */
static bool next_part(const windows *self, uint64_t window, part *part)
{
    uint64_t length = self->view.layout.shape[0];
    if ((part->done += part->rows) == length)
        return false;
    uint64_t row = window * self->stride + part->done;
    if (part->done == 0)
        part->index = dls_find_start(self->starts, self->view.sources[0]->count, row);
    while (self->starts[part->index + 1] <= row)
        part->index++;
    part->first_row = row - self->starts[part->index];
    part->rows = dls_min(self->starts[part->index + 1] - row, length - part->done);
    return true;
}

static bool open_part(const windows *self, dls_scratch *scratch, part *part)
{
    const dls_node *window = &self->view.layout;
    dls_value values[DLS_MAX_DEPTH + 1], *value = &values[self->finder.last];
    if (!dls_view_open(self->view.sources[0], part->index, scratch, &part->record) ||
        !dls_finder_run(&self->finder, &part->record, values))
        return false;
    if (!value->node || !dls_node_is_array(value->node) || value->node->count != window->count ||
        value->node->item_size != window->item_size)
        return dls_fail_malformed("a field does not match the schema");
    if (!dls_payload_parse(value->record, value->node, &value->cursor, &part->payload))
        return false;
    uint64_t record_rows = self->starts[part->index + 1] - self->starts[part->index];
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
    mapped_array *found =
        part->index < MOST_REMEMBERED ? (mapped_array *)&self->found[part->index] : &spare;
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
    for (part.done = part.rows = 0; next_part(self, index, &part);) {
        const uint8_t *rows = NULL;
        if (!(part.rows == view->layout.shape[0] ? find_rows(self, scratch, &part, &rows)
                                                 : open_part(self, scratch, &part)))
            return dls_view_blame(view->sources[0], part.index);
        if (rows) {
            record->values = dls_cursor_over(rows, size);
            return record->is_mapped = true;
        }
        if (!joined && !(joined = dls_scratch_take(scratch, size)))
            return false;
        if (!dls_payload_read_box(&part.payload, part.start, part.count,
                                  joined + part.done * self->row_size))
            return dls_view_blame(view->sources[0], part.index);
        record->values = dls_cursor_over(joined, size);
    }
    return true;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    const windows *self = (const windows *)view;
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    part part;
    for (part.done = part.rows = 0; planner->ranges && next_part(self, index, &part);)
        if (!dls_view_plan_if_small(view->sources[0], part.index, SMALL_RECORD, planner->ranges) &&
            !(open_part(self, &scratch, &part) &&
              dls_payload_plan_box(&part.payload, part.start, part.count, planner->ranges)))
            return;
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

static bool count_windows(windows *self, const int64_t *lengths)
{
    uint64_t count = self->view.sources[0]->count, length = self->view.layout.shape[0];
    if (!(self->starts = dls_scratch_take(&self->view.memory, (count + 1) * sizeof *self->starts)))
        return false;
    int64_t rows = 0;
    self->starts[0] = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (lengths[i] < 0 || __builtin_add_overflow(rows, lengths[i], &rows))
            return dls_fail_malformed("an array has an impossible length");
        self->starts[i + 1] = (uint64_t)rows;
    }
    self->view.read_size = self->view.layout.size;
    self->row_size = self->view.layout.size / length;
    self->view.count = (uint64_t)rows < length ? 0 : (rows - length) / self->stride + 1;
    return true;
}

dls_view *dls_windows_new(dls_view *source, dls_finder finder, const int64_t *lengths,
                          uint64_t stride, dls_array_type type)
{
    static const dls_view_kind kind = {NULL, open_window, plan, blame, free_finder};
    uint64_t remembered = dls_min(source->count, MOST_REMEMBERED);
    windows *self =
        dls_view_new(&kind, sizeof *self + remembered * sizeof *self->found, &source, 1);
    if (!self) {
        dls_finder_free(&finder);
        return NULL;
    }
    self->finder = finder;
    self->stride = stride;
    return dls_view_if(dls_view_set_array_layout(&self->view, type) && count_windows(self, lengths),
                       &self->view);
}
