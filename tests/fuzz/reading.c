#include "fuzz.h"

#include "base/random.h"
#include "batch/lists.h"
#include "batch/task.h"
#include "store/payload.h"
#include "view/best_fit.h"

enum {
    MOST_RECORDS = 6,
    MOST_FIELDS = 12,
    LARGEST_PAYLOAD = 1 << 20, /* larger ones are slower, but take no other path */
};

/* Inputs choose the paths of links, so none may be opened. */
static int refuse_to_open(const char *operation)
{
    return strcmp(operation, "open") == 0 ? ENOENT : 0;
}

__attribute__((constructor)) static void stay_in_memory(void)
{
    dls_sys_fault = refuse_to_open;
}

/* Malformed data must never show as a lack of memory, or as a failed system call. */
static bool passes(bool succeeded)
{
    REQUIRE(succeeded || dls_error_last()->kind == DLS_CORRUPT);
    return succeeded;
}

/* Where item `number` of a box lies in the whole payload. */
static uint64_t item_in_whole(const dls_payload *payload, const uint64_t *start,
                              const uint64_t *count, uint64_t number)
{
    uint64_t item = 0, step = 1;
    for (uint32_t axis = payload->ndim; axis-- > 0; number /= count[axis]) {
        item += (start[axis] + number % count[axis]) * step;
        step *= payload->shape[axis];
    }
    return item;
}

/* `whole` is NULL where the payload could not be read whole. */
static void read_patch(const dls_payload *payload, const uint8_t *whole, uint64_t key)
{
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS], items = 1, item_size = payload->item_size;
    for (uint32_t axis = 0; axis < payload->ndim; axis++) {
        uint64_t bits = dls_random_mix(key, axis), side = payload->shape[axis];
        start[axis] = bits & 3 ? dls_random_below(bits, side) : 0;
        count[axis] = dls_min(side - start[axis], bits & 12 ? 1 + (bits >> 4 & 63) : side);
        items *= count[axis];
    }
    DLS_SCOPED uint8_t *patch = dls_alloc(items * item_size);
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    bool is_planned = passes(dls_payload_plan_box(payload, start, count, &ranges));
    bool is_read = passes(dls_payload_read_box(payload, start, count, patch));
    REQUIRE(!whole || (is_planned && is_read));
    for (uint64_t i = 0; whole && item_size && i < items; i += 1 + items / 32)
        REQUIRE(!memcmp(patch + i * item_size,
                        whole + item_in_whole(payload, start, count, i) * item_size, item_size));
}

__attribute__((noinline)) static bool read_payload(const dls_record *record, const dls_node *node,
                                                   dls_cursor *values, uint64_t key,
                                                   dls_scratch *scratch)
{
    dls_payload payload;
    if (!dls_payload_parse(record, node, values, &payload))
        return false;
    if (payload.storage == DLS_LINKED) {
        REQUIRE(!passes(dls_payload_view(&payload, scratch)));
    } else if (payload.size <= LARGEST_PAYLOAD) {
        DLS_SCOPED uint8_t *copy = dls_alloc(payload.size);
        bool is_read = passes(dls_payload_read(&payload, copy));
        if (dls_payload_is_mapped(&payload) && is_read)
            REQUIRE(!memcmp(dls_payload_view(&payload, scratch), copy, payload.size));
        read_patch(&payload, is_read ? copy : NULL, key);
    }
    return true;
}

/* As the binding does it. */
static bool read_value(const dls_record *record, const dls_node *node, dls_cursor *values,
                       uint64_t key, dls_scratch *scratch)
{
    uint64_t number;
    if (node->tag == DLS_VARINT)
        return dls_cursor_varint(values, &number);
    if (node->tag < DLS_LIST)
        return node->tag == DLS_NONE || read_payload(record, node, values, key, scratch);
    dls_list list = {.count = node->count};
    if (node->tag == DLS_LIST && !dls_list_begin(node, values, &list))
        return false;
    for (uint64_t i = 0; i < list.count; i++) {
        const dls_node *item = list.node ? dls_list_next(&list, values) : &node->children[i];
        if (!item || !read_value(record, item, values, key + i, scratch))
            return false;
    }
    return true;
}

void read_record(const dls_record *record, uint64_t key, dls_scratch *scratch)
{
    dls_cursor read = record->values, skipped = record->values;
    bool is_read = passes(read_value(record, record->layout, &read, key, scratch));
    REQUIRE(passes(dls_value_skip(record, record->layout, &skipped)) == is_read);
    REQUIRE(!is_read || read.at == skipped.at);
}

/* The way from a record to one of its leaves. */
typedef struct {
    const dls_node *nodes[DLS_MAX_DEPTH];
    uint32_t positions[DLS_MAX_DEPTH], length;
} path;

static dls_finder finder_for(const path *path)
{
    dls_finder finder = {0};
    for (uint32_t i = 0, field = DLS_ROOT; i < path->length; i++) {
        bool is_dict = path->nodes[i]->tag == DLS_DICT;
        REQUIRE(dls_finder_add(&finder, field, dls_field_key(path->nodes[i], &path->positions[i]),
                               is_dict ? DLS_ABSENT : path->positions[i], &field));
    }
    return finder;
}

static bool gather(dls_view *view, const dls_finder *finder, uint64_t size, uint64_t count,
                   uint8_t *rows)
{
    static const int64_t INDICES[] = {0, 0, 1, 0, 2, 3, 4, 5, 1, 0};
    int64_t indices[sizeof INDICES / sizeof *INDICES];
    for (uint64_t i = 0; i < count; i++)
        indices[i] = (int64_t)dls_min((uint64_t)INDICES[i], view->count - 1);
    dls_gather plan = {view, finder, &finder->last, &size, NULL, 1, 0, 1, 1};
    DLS_CLEANUP(dls_task_free) dls_task task = {.gather = &plan, count, count, indices};
    REQUIRE(dls_task_prepare(&task));
    task.outputs->rows = rows;
    dls_task_run(&task);
    REQUIRE(!task.has_failed || task.failure.kind == DLS_CORRUPT);
    return !task.has_failed;
}

static void ignore_record(dls_planner *planner, const dls_store *store, uint64_t index)
{
    (void)planner;
    REQUIRE(index < store->record_count);
}

/* Over record 0, nothing, record 0 again and the last record. */
static void read_windows(dls_view *view, const path *path, const dls_payload *payload,
                         const uint8_t *whole, uint64_t key)
{
    uint64_t rows = payload->shape[0], totals[] = {rows, rows, 2 * rows, 3 * rows};
    uint64_t shape[DLS_MAX_DIMS], row_size = payload->size / payload->shape[0];
    memcpy(shape, payload->shape, payload->ndim * sizeof *shape);
    shape[0] = 1 + dls_random_below(key, key & 1 ? payload->shape[0] : 2 * payload->shape[0]);
    uint64_t stride = 1 + (key >> 8) % payload->shape[0];
    dls_view *chosen =
        dls_selection_new(view, 4, (int64_t[]){0, 0, 0, (int64_t)view->count - 1}, 0, 0);
    REQUIRE(chosen);
    dls_view *windows = dls_windows_new(
        chosen, finder_for(path), &(dls_stretch){4, 3 * rows, .totals = {totals, 4, NULL}}, 1,
        stride,
        (dls_array_type){{(const uint8_t *)"", 0}, payload->item_size, payload->ndim, shape});
    dls_view_release(chosen);
    REQUIRE(windows && windows->count > 0);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    uint64_t index = dls_random_below(dls_random_mix(key, 0), windows->count);
    uint64_t first = index * stride;
    dls_record window;
    dls_view_plan(windows, index, &(dls_planner){ignore_record, &ranges, UINT64_MAX});
    bool is_read = passes(dls_view_open(windows, index, &scratch, &window));
    for (uint64_t row = 0; row < shape[0] && first + row < 2 * payload->shape[0];
         row += 1 + shape[0] / 8) {
        REQUIRE(is_read || first + shape[0] > 2 * payload->shape[0]);
        REQUIRE(!is_read ||
                !memcmp(window.values.at + row * row_size,
                        whole + (first + row) % payload->shape[0] * row_size, row_size));
    }
    DLS_SCOPED uint8_t *batch = dls_alloc(3 * shape[0] * row_size);
    gather(windows, &(dls_finder){0}, shape[0] * row_size, 3, batch);
    dls_view_release(windows);
}

/* The first store's records, with any of its columns taken for their lengths. */
static dls_stretch stored_stretch(const dls_view *view, uint64_t key)
{
    const dls_store *store = view->kind == &dls_shards_kind ? ((dls_shards *)view)->stores : NULL;
    uint64_t records = store ? store->record_count : 0, rows;
    uint64_t columns = records ? store->sections[DLS_COLUMNS].size / 8 / records : 0;
    uint64_t column = columns ? key % columns * records * 8 : 0;
    if (!columns ||
        !passes(dls_store_read_section(store, DLS_COLUMNS, column + 8 * (records - 1), 8, &rows)))
        return (dls_stretch){0};
    return (dls_stretch){records, rows, 0, store, column, {0}};
}

/* Each is read into memory that held one byte and then another, and no array may show which. */
static void read_assembled(dls_view *view, uint64_t key)
{
    passes(view != NULL);
    for (uint64_t i = 0; view && i < dls_min(view->count, 3); i++) {
        uint64_t index = i ? dls_random_below(dls_random_mix(key, i), view->count) : 0;
        DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
        dls_view_plan(view, index, &(dls_planner){ignore_record, &ranges, UINT64_MAX});
        dls_scratch scratch[2] = {0};
        dls_record rows[2];
        bool is_read = true;
        for (int turn = 0; is_read && turn < 2; turn++) {
            memset(dls_scratch_take(&scratch[turn], view->layout.size), turn, view->layout.size);
            dls_scratch_reset(&scratch[turn]);
            is_read = dls_view_open(view, index, &scratch[turn], &rows[turn]);
        }
        REQUIRE(is_read || dls_error_last()->kind == DLS_CORRUPT ||
                dls_error_last()->kind == DLS_VALUE);
        REQUIRE(!is_read || !memcmp(rows[0].values.at, rows[1].values.at, view->layout.size));
        dls_scratch_free(&scratch[0]);
        dls_scratch_free(&scratch[1]);
    }
    dls_view_release(view);
}

/* Concatenated by a stored column, or by best fit of lengths that may be wrong, with a plan that
 * may be damaged. The rows have int64 and no other type, so that no gaps lie between their arrays.
 */
static void read_packed(dls_view *view, const path *path, uint32_t ndim, const uint64_t *sides,
                        uint64_t key)
{
    uint64_t shape[DLS_MAX_DIMS], size = 1 + (key >> 8) % 40, fill = 7;
    memcpy(shape, sides, ndim * sizeof *shape);
    shape[0] = size;
    dls_array_type type = {{(const uint8_t *)(key & 32 ? "<i8" : "<f8"), 3}, 8, ndim, shape};
    if (!dls_shape_size(shape, ndim, 8, &size) || size > LARGEST_PAYLOAD)
        return;
    dls_stretch stretch = stored_stretch(view, key >> 16);
    dls_packing_plan plan = {&stretch, 1, .longest = key & 64 ? shape[0] : UINT64_MAX};
    DLS_CLEANUP(dls_buffer_free) dls_buffer pieces = {0};
    DLS_CLEANUP(dls_buffer_free) dls_buffer starts = {0};
    if (!stretch.records || key & 128) {
        int64_t lengths[] = {(int64_t)dls_min(sides[0], 999), 0, 1, (int64_t)((key >> 24) % 99)};
        REQUIRE(dls_best_fit(lengths, 4, shape[0], &pieces, &starts));
        dls_buffer *damaged = key & 1 ? &pieces : &starts;
        damaged->data[(key >> 32) % damaged->size] ^= key & 2 ? (uint8_t)(key >> 56) : 0;
        plan.pieces = (dls_lent){DLS_ITEMS(uint64_t, &pieces), DLS_COUNT(uint64_t, &pieces), NULL};
        plan.row_starts =
            (dls_lent){DLS_ITEMS(uint64_t, &starts), DLS_COUNT(uint64_t, &starts), NULL};
    }
    dls_view *chosen = dls_selection_new(view, stretch.records ? stretch.records : 1, NULL, 0, 1);
    REQUIRE(chosen);
    dls_finder finder = finder_for(path);
    dls_bytes name = {(const uint8_t *)"key", 3}, padding = {(const uint8_t *)&fill, sizeof fill};
    dls_packed_field fields[] = {
        {name, DLS_PACKED_TOKENS, type, padding, finder.last},
        {name, DLS_PACKED_POSITIONS, {type.dtype, 8, 1, shape}, padding, 0},
        {name, DLS_PACKED_DOCUMENTS, {type.dtype, 8, 1, shape}, padding, 0},
    };
    read_assembled(dls_packing_new(chosen, finder, fields, 3, plan), key);
    dls_view_release(chosen);
}

static void read_stored_windows(dls_view *view, const path *path, const dls_payload *payload,
                                uint64_t key)
{
    dls_stretch stretch = stored_stretch(view, key >> 16);
    uint64_t shape[DLS_MAX_DIMS], size;
    memcpy(shape, payload->shape, payload->ndim * sizeof *shape);
    shape[0] = 1 + (key >> 8) % 20;
    if (!stretch.records || !dls_shape_size(shape, payload->ndim, payload->item_size, &size) ||
        size > LARGEST_PAYLOAD)
        return;
    dls_view *chosen = dls_selection_new(view, stretch.records, NULL, 0, 1);
    REQUIRE(chosen);
    dls_array_type type = {{(const uint8_t *)"", 0}, payload->item_size, payload->ndim, shape};
    read_assembled(dls_windows_new(chosen, finder_for(path), &stretch, 1, 1 + key % 7, type), key);
    dls_view_release(chosen);
}

/* The field alone, of the view joined with a concatenation of itself. */
static bool gather_joined(dls_view *view, const path *path, uint64_t size, uint64_t count,
                          uint8_t *rows)
{
    dls_view *again = dls_concatenation_new(&view, 1);
    dls_view *join = again ? dls_join_new((dls_view *[]){view, again}, 2, DLS_TUPLE, 1) : NULL;
    DLS_CLEANUP(dls_finder_free) dls_finder finder = {0};
    dls_bytes key = {(const uint8_t *)"key", 3};
    REQUIRE(join && dls_finder_add(&finder, DLS_ROOT, key, 0, &(uint32_t){0}));
    *dls_join_finder(join, 1) = finder_for(path);
    REQUIRE(dls_join_add(join, key, (dls_origin){1, dls_join_finder(join, 1)->last}));
    bool is_gathered = gather(join, &finder, size, count, rows);
    dls_view_release(join);
    dls_view_release(again);
    return is_gathered;
}

/* As numbers of one and of two axes, and by the first key of its first kind of item. */
static void read_list(dls_value list, uint64_t key)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    const dls_node *item = list.node->count ? list.node->children : NULL;
    if (item && item->tag == DLS_DICT && item->count)
        list.item_key = item->children->key;
    for (uint32_t ndim = 1; ndim <= 2; ndim++) {
        dls_op_field field = {DLS_LIST_FIELD, key & 1, key & 3 ? 8 : 1, ndim,
                              .shape = {-1, (key >> 2) % 5}};
        dls_op_input input;
        bool is_read = dls_list_read(&field, list, &scratch, &input);
        REQUIRE(is_read || dls_error_last()->kind == DLS_CORRUPT ||
                dls_error_last()->kind == DLS_VALUE);
        REQUIRE(!is_read || dls_op_field_fits(&field, field.item_size, input.ndim, input.shape));
    }
}

/* Takes a field of record 0 for the schema's word, and asks the other records for the same. */
__attribute__((noinline)) static void read_field(dls_view *view, const dls_record *first,
                                                 const path *path, uint64_t key)
{
    DLS_CLEANUP(dls_finder_free) dls_finder finder = finder_for(path);
    dls_value places[DLS_MAX_DEPTH + 1], *place = &places[finder.last];
    dls_payload payload;
    /* Where keys repeat, the finder may come upon another node than the path did, or none. */
    if (!passes(dls_finder_run(&finder, first, places)) || !place->node)
        return;
    if (place->node->tag == DLS_LIST) {
        read_list(*place, key);
        read_packed(view, path, 1, &(uint64_t){(key >> 40) % 9}, key);
    }
    if (place->node->tag == DLS_VARINT || place->node->tag >= DLS_LIST ||
        !passes(dls_payload_parse(first, place->node, &place->cursor, &payload)) ||
        payload.size > LARGEST_PAYLOAD)
        return;
    if (dls_node_is_array(place->node) && payload.ndim > 0) {
        read_packed(view, path, payload.ndim, payload.shape, key);
        read_stored_windows(view, path, &payload, key);
    }
    uint64_t count = payload.size > DLS_PAGE ? 3 : 10;
    DLS_SCOPED uint8_t *whole = dls_alloc(payload.size);
    DLS_SCOPED uint8_t *rows = dls_alloc(count * payload.size);
    bool is_read = passes(dls_payload_read(&payload, whole));
    bool is_gathered = key & 16 ? gather_joined(view, path, payload.size, count, rows)
                                : gather(view, &finder, payload.size, count, rows);
    REQUIRE(!is_gathered || is_read);
    REQUIRE(!is_read || (!memcmp(rows, whole, payload.size) &&
                         !memcmp(rows + payload.size, whole, payload.size)));
    if (is_read && dls_node_is_array(place->node) && payload.ndim > 0 && payload.size > 0)
        read_windows(view, path, &payload, whole, key);
}

static void read_fields(dls_view *view, const dls_record *first, const dls_node *node, path *path,
                        uint64_t key, int *fields_left)
{
    if (!dls_node_has_fields(node)) {
        read_field(view, first, path, dls_random_mix(key, (uint64_t)-- * fields_left));
        return;
    }
    path->nodes[path->length++] = node;
    for (uint32_t i = 0; i<node->count && * fields_left> 0; i++) {
        path->positions[path->length - 1] = i;
        read_fields(view, first, &node->children[i], path, key, fields_left);
    }
    path->length--;
}

void read_view(dls_view *view, uint64_t key)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    uint64_t count = dls_min(view->count, MOST_RECORDS);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = i && i + 1 == count ? view->count - 1 : i;
        dls_record record;
        dls_scratch_reset(&scratch);
        if (!passes(dls_view_open(view, index, &scratch, &record))) {
            dls_view_blame(view, index);
            continue;
        }
        read_record(&record, key + i, &scratch);
        if (index == 0)
            read_fields(view, &record, record.layout, &(path){0}, key, &(int){MOST_FIELDS});
    }
}
