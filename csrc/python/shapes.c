/* View.shapes. Each read tells where the next one lies: index entries, frames, records, and then
 * the pieces of image headers. So all records take each step together, and wait for the disk once.
 */
#include "python/binding.h"

#include "io/io.h"
#include "media/image_size.h"
#include "store/payload.h"

enum {
    ROW = 1 + DLS_MAX_DIMS,
    LINKS_PER_PROBE = 16,
};

/* An image that lies outside its record, and whose header is still being read. */
typedef struct {
    dls_record record; /* only its store is valid */
    dls_payload payload;
    dls_size_search search;
    int64_t *row; /* NULL once the search has ended */
} open_image;

typedef struct {
    dls_planner planner;
    const dls_view *view;
    const dls_finder *finder;
    bool upright, links_are_cold;
    dls_ranges ranges;
    dls_scratch scratch, kept; /* for one record, and for all */
    open_image *images;
    uint64_t image_count;
} measuring;

static void measuring_free(measuring *self)
{
    for (uint64_t i = 0; i < self->image_count; i++)
        dls_size_search_free(&self->images[i].search);
    dls_free(self->images);
    dls_ranges_free(&self->ranges);
    dls_scratch_free(&self->scratch);
    dls_scratch_free(&self->kept);
}

static void plan_entry(dls_planner *planner, const dls_store *store, uint64_t index)
{
    if (dls_store_has_index(store))
        dls_ranges_add(&((measuring *)planner)->ranges, &store->file,
                       dls_store_entry_extent(store, index));
}

/* A record with large payloads ends in a frame, and its other values lie just before that. */
static void plan_frame_or_record(dls_planner *planner, const dls_store *store, uint64_t index)
{
    dls_entry entry;
    if (!dls_store_entry(store, index, &entry))
        return;
    uint64_t whole = dls_form_size(entry.form);
    uint64_t size = entry.form & DLS_FORM_FRAMED ? dls_min(whole, sizeof(dls_frame)) : whole;
    dls_ranges_add(&((measuring *)planner)->ranges, &store->file,
                   (dls_extent){entry.offset + whole - size, size});
}

static void plan_head(dls_planner *planner, const dls_store *store, uint64_t index)
{
    dls_entry entry;
    dls_frame frame;
    if (!dls_store_entry(store, index, &entry) || !(entry.form & DLS_FORM_FRAMED) ||
        dls_form_size(entry.form) < sizeof frame)
        return;
    uint64_t before = dls_form_size(entry.form) - sizeof frame, end = entry.offset + before;
    if (dls_file_read_unconfirmed(&store->file, end, sizeof frame, &frame) &&
        frame.head_stored <= before && frame.head_stored > end % DLS_PAGE)
        dls_ranges_add(&((measuring *)planner)->ranges, &store->file,
                       (dls_extent){end - frame.head_stored, frame.head_stored});
}

static void fetch_records(measuring *self, py_numbers indices)
{
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {.is_hint = true};
    dls_purpose_begin(&purpose);
    const dls_planner stages[] = {{.add_record = plan_entry},
                                  {.add_record = plan_frame_or_record},
                                  {.add_record = plan_head}};
    for (size_t stage = 0; stage < sizeof stages / sizeof *stages; stage++) {
        self->planner = stages[stage];
        for (uint64_t i = 0; i < indices.count; i++)
            dls_view_plan(self->view, (uint64_t)indices.items[i], &self->planner);
        dls_ranges_fetch(&self->ranges, NULL);
    }
}

/* Returns whether the search has ended. */
static bool feed(dls_size_search *search, dls_bytes bytes, int64_t *row)
{
    dls_size_result result = dls_size_search_feed(search, bytes);
    if (result == DLS_SIZE_FOUND)
        memcpy(row, (int64_t[]){2, search->height, search->width}, 3 * sizeof *row);
    return result != DLS_SIZE_WANTS_MORE;
}

/* Fills the row, or leaves an open image for it. */
static bool measure_record(measuring *self, uint64_t index, int64_t *row)
{
    dls_record record;
    dls_value values[DLS_MAX_DEPTH + 1], *value = &values[self->finder->last];
    dls_scratch_reset(&self->scratch);
    if (!dls_view_open(self->view, index, &self->scratch, &record) ||
        !dls_finder_run(self->finder, &record, values))
        return false;
    const dls_node *node = value->node;
    if (!node || !(dls_node_is_array(node) || node->tag == DLS_IMAGE || node->tag == DLS_BYTES))
        return true;
    open_image *image = &self->images[self->image_count];
    dls_payload *payload = &image->payload;
    if (!dls_payload_parse(value->record, node, &value->cursor, payload))
        return false;
    if (dls_node_is_array(node)) {
        row[0] = payload->ndim;
        for (uint32_t axis = 0; axis < payload->ndim; axis++)
            row[1 + axis] = (int64_t)payload->shape[axis];
        return true;
    }
    image->search = dls_size_search_begin(payload->size, self->upright);
    if (payload->storage == DLS_INLINE) {
        feed(&image->search, (dls_bytes){payload->data, payload->size}, row);
        dls_size_search_free(&image->search);
        return true;
    }
    if (payload->storage == DLS_LINKED) {
        uint8_t *link = dls_scratch_take(&self->kept, payload->link.size);
        if (!link)
            return false;
        payload->link.data = memcpy(link, payload->link.data, payload->link.size);
    }
    image->record.store = value->record->store;
    payload->record = &image->record;
    image->row = row;
    self->image_count++;
    return true;
}

/* What the search wants, and the rest of that page, which costs nothing more. */
static dls_extent next_part(const open_image *image)
{
    const dls_payload *payload = &image->payload;
    uint64_t base = payload->storage == DLS_APART ? payload->blob.offset : 0, at = image->search.at;
    uint64_t end = dls_round_up(base + at + image->search.wanted, DLS_PAGE) - base;
    return (dls_extent){at, dls_min(end, payload->size) - at};
}

static void fetch_parts(measuring *self)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer links = {0};
    dls_scratch_reset(&self->scratch);
    for (const open_image *image = self->images; image < self->images + self->image_count;
         image++) {
        if (!image->row)
            continue;
        dls_extent part = next_part(image);
        if (image->payload.storage != DLS_LINKED) {
            /* A failure comes again when the part is read. */
            (void)!dls_payload_plan_box(&image->payload, &part.offset, &part.size, &self->ranges);
            continue;
        }
        const char *path = dls_payload_link_path(&image->payload, &self->scratch);
        /* A probe costs as much as the read, so a sample of the files speaks for all. */
        if (path && part.offset == 0 && DLS_COUNT(dls_read, &links) % LINKS_PER_PROBE == 0)
            self->links_are_cold = self->links_are_cold || !dls_path_is_cached(path);
        if (path)
            dls_buffer_put(&links, &(dls_read){-1, path, part.offset, .size = part.size},
                           sizeof(dls_read));
    }
    dls_ranges_fetch(&self->ranges, NULL);
    if (self->links_are_cold)
        dls_io_fetch(DLS_ITEMS(dls_read, &links), DLS_COUNT(dls_read, &links), NULL);
}

static bool read_next_part(measuring *self, open_image *image)
{
    dls_extent part = next_part(image);
    dls_scratch_reset(&self->scratch);
    uint8_t *bytes = dls_scratch_take(&self->scratch, part.size);
    bool is_read = bytes && dls_payload_read_part(&image->payload, part, bytes);
    if (!is_read || feed(&image->search, (dls_bytes){bytes, part.size}, image->row)) {
        dls_size_search_free(&image->search);
        image->row = NULL;
    }
    return is_read;
}

/* A damaged record keeps its -1. Python meets the damage again, and names or skips the record. */
static bool can_go_on(bool succeeded)
{
    return succeeded || dls_error_last()->kind == DLS_CORRUPT;
}

static bool measure(measuring *self, py_numbers indices, int64_t *rows)
{
    self->images = dls_alloc(indices.count * sizeof *self->images);
    if (!self->images)
        return false;
    if (!self->view->is_in_memory)
        fetch_records(self, indices);
    for (uint64_t i = 0; i < indices.count; i++) {
        rows[i * ROW] = -1;
        if (!can_go_on(measure_record(self, (uint64_t)indices.items[i], &rows[i * ROW])))
            return false;
    }
    for (bool has_more = self->image_count > 0; has_more;) {
        fetch_parts(self);
        has_more = false;
        for (uint64_t i = 0; i < self->image_count; i++) {
            if (self->images[i].row && !can_go_on(read_next_part(self, &self->images[i])))
                return false;
            has_more |= self->images[i].row != NULL;
        }
    }
    return true;
}

PyObject *py_view_shapes(PyObject *self, PyObject *arguments)
{
    py_numbers indices;
    py_fields *fields;
    int upright;
    if (!PyArg_ParseTuple(arguments, "O&O!p", py_numbers_from, &indices, &py_fields_type, &fields,
                          &upright) ||
        !py_check_indices(py_view_of(self), indices))
        return NULL;
    if (fields->count != 1)
        return PyErr_Format(PyExc_TypeError, "shapes takes one field");
    npy_intp shape[] = {(npy_intp)indices.count, ROW};
    PY_SCOPED PyObject *rows = PyArray_SimpleNew(2, shape, NPY_INT64);
    if (!rows)
        return NULL;
    DLS_CLEANUP(measuring_free)
    measuring state = {.view = py_view_of(self), .finder = &fields->finder, .upright = upright};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = measure(&state, indices, PyArray_DATA((PyArrayObject *)rows));
    PyEval_RestoreThread(thread);
    return is_done ? Py_NewRef(rows) : py_raise();
}
