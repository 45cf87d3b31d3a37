#include "fuzz.h"

#include "base/random.h"
#include "batch/gather.h"
#include "store/payload.h"
#include "view/windows.h"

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

static bool gather(dls_arena *arena, const dls_finder *finder, uint64_t size, uint64_t count,
                   uint8_t *rows)
{
    static const int64_t INDICES[] = {0, 0, 1, 0, 2, 3, 4, 5, 1, 0};
    int64_t indices[sizeof INDICES / sizeof *INDICES];
    for (uint64_t i = 0; i < count; i++)
        indices[i] = (int64_t)dls_min((uint64_t)INDICES[i], arena->count - 1);
    dls_plan plan = {arena, finder, &finder->last, .row_sizes = &size, 1, .output_count = 1};
    dls_job job = {.plan = &plan, count, count, indices, (void *[]){rows}};
    dls_job_run(&job);
    REQUIRE(!job.has_failed || job.failure.kind == DLS_CORRUPT);
    return !job.has_failed;
}

/* Over record 0, nothing, record 0 again and the last record. */
static void read_windows(dls_arena *arena, const path *path, const dls_payload *payload,
                         const uint8_t *whole, uint64_t key)
{
    int64_t rows = (int64_t)payload->shape[0];
    uint64_t shape[DLS_MAX_DIMS], row_size = payload->size / payload->shape[0];
    memcpy(shape, payload->shape, payload->ndim * sizeof *shape);
    shape[0] = 1 + dls_random_below(key, key & 1 ? payload->shape[0] : 2 * payload->shape[0]);
    dls_arena *windows = dls_windows_open((dls_windows_spec){
        arena, finder_for(path), 4, (int64_t[]){0, 0, 0, (int64_t)arena->count - 1},
        (int64_t[]){rows, rows, 2 * rows, 3 * rows}, 1 + (key >> 8) % payload->shape[0],
        .dtype = {(const uint8_t *)"", 0}, payload->item_size, payload->ndim, shape});
    REQUIRE(windows && windows->count > 0);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    uint64_t index = dls_random_below(dls_random_mix(key, 0), windows->count);
    uint64_t first = index * windows->windows->spec.stride;
    dls_record window;
    passes(dls_windows_plan(windows->windows, index, &scratch, &ranges));
    bool is_read = passes(dls_arena_open_record(windows, index, &scratch, &window));
    for (uint64_t row = 0; row < shape[0] && first + row < 2 * payload->shape[0];
         row += 1 + shape[0] / 8) {
        REQUIRE(is_read || first + shape[0] > 2 * payload->shape[0]);
        REQUIRE(!is_read ||
                !memcmp(window.values.at + row * row_size,
                        whole + (first + row) % payload->shape[0] * row_size, row_size));
    }
    DLS_SCOPED uint8_t *batch = dls_alloc(3 * shape[0] * row_size);
    gather(windows, &(dls_finder){0}, shape[0] * row_size, 3, batch);
    dls_arena_release(windows);
}

/* Takes a field of record 0 for the schema's word, and asks the other records for the same. */
__attribute__((noinline)) static void read_field(dls_arena *arena, const dls_record *first,
                                                 const path *path, uint64_t key)
{
    DLS_CLEANUP(dls_finder_free) dls_finder finder = finder_for(path);
    dls_place places[DLS_MAX_DEPTH + 1], *place = &places[finder.last];
    dls_payload payload;
    /* Where keys repeat, the finder may come upon another node than the path did, or none. */
    if (!passes(dls_finder_run(&finder, first, places)) || !place->node ||
        place->node->tag == DLS_VARINT || place->node->tag >= DLS_LIST ||
        !passes(dls_payload_parse(first, place->node, &place->values, &payload)) ||
        payload.size > LARGEST_PAYLOAD)
        return;
    uint64_t count = payload.size > DLS_PAGE ? 3 : 10;
    DLS_SCOPED uint8_t *whole = dls_alloc(payload.size);
    DLS_SCOPED uint8_t *rows = dls_alloc(count * payload.size);
    bool is_read = passes(dls_payload_read(&payload, whole));
    REQUIRE(!gather(arena, &finder, payload.size, count, rows) || is_read);
    REQUIRE(!is_read || (!memcmp(rows, whole, payload.size) &&
                         !memcmp(rows + payload.size, whole, payload.size)));
    if (is_read && dls_node_is_array(place->node) && payload.ndim > 0 && payload.size > 0)
        read_windows(arena, path, &payload, whole, key);
}

static void read_fields(dls_arena *arena, const dls_record *first, const dls_node *node, path *path,
                        uint64_t key, int *fields_left)
{
    if (!dls_node_has_fields(node)) {
        read_field(arena, first, path, dls_random_mix(key, (uint64_t)-- * fields_left));
        return;
    }
    path->nodes[path->length++] = node;
    for (uint32_t i = 0; i<node->count && * fields_left> 0; i++) {
        path->positions[path->length - 1] = i;
        read_fields(arena, first, &node->children[i], path, key, fields_left);
    }
    path->length--;
}

void read_arena(dls_arena *arena, uint64_t key)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    uint64_t count = dls_min(arena->count, MOST_RECORDS);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t index = i && i + 1 == count ? arena->count - 1 : i;
        dls_record record;
        dls_scratch_reset(&scratch);
        if (!passes(dls_arena_open_record(arena, index, &scratch, &record))) {
            dls_arena_blame(arena, index);
            continue;
        }
        read_record(&record, key + i, &scratch);
        if (index == 0)
            read_fields(arena, &record, record.layout, &(path){0}, key, &(int){MOST_FIELDS});
    }
}
