#include "view/windows.h"

#include "store/payload.h"

enum {
    SMALL_RECORD = 128 << 10
};

static const void *keep(dls_windows *windows, const void *data, uint64_t size)
{
    void *copy = dls_scratch_take(&windows->memory, size);
    return copy ? memcpy(copy, data, size) : NULL;
}

static bool adopt(dls_windows *windows)
{
    dls_windows_spec *spec = &windows->spec;
    uint64_t list_size = spec->record_count * sizeof(int64_t), size;
    if (!(spec->ends = keep(windows, spec->ends, list_size)) ||
        (spec->records && !(spec->records = keep(windows, spec->records, list_size))) ||
        !(spec->dtype.data = keep(windows, spec->dtype.data, spec->dtype.size)) ||
        !(spec->shape = keep(windows, spec->shape, spec->ndim * sizeof *spec->shape)) ||
        !dls_shape_size(spec->shape, spec->ndim, spec->item_size, &size))
        return false;
    for (uint64_t i = 0; i < spec->record_count; i++)
        if (spec->ends[i] < (i ? spec->ends[i - 1] : 0))
            return dls_fail_malformed("an array has a negative length");
    windows->row_size = size / spec->shape[0];
    windows->layout = (dls_node){.tag = DLS_FIXED_ARRAY,
                                 .count = spec->ndim,
                                 .is_fixed = true,
                                 .item_size = spec->item_size,
                                 .size = size,
                                 .shape = spec->shape,
                                 .detail = spec->dtype};
    return true;
}

dls_arena *dls_windows_open(dls_windows_spec spec)
{
    dls_arena *arena = dls_alloc_zeroed(1, sizeof *arena);
    dls_windows *windows = arena ? dls_alloc_zeroed(1, sizeof *windows) : NULL;
    if (!windows) {
        dls_finder_free(&spec.finder);
        dls_free(arena);
        return NULL;
    }
    windows->spec = spec;
    arena->references = 1;
    arena->windows = windows;
    arena->features = dls_arena_retain(spec.base)->features;
    arena->mincore_works = spec.base->mincore_works;
    arena->is_in_memory = spec.base->is_in_memory;
    if (!adopt(windows)) {
        dls_arena_release(arena);
        return NULL;
    }
    uint64_t rows = spec.record_count ? (uint64_t)spec.ends[spec.record_count - 1] : 0;
    arena->count = rows < spec.shape[0] ? 0 : (rows - spec.shape[0]) / spec.stride + 1;
    return arena;
}

void dls_windows_free(dls_windows *windows)
{
    if (!windows)
        return;
    dls_arena_release(windows->spec.base);
    dls_finder_free(&windows->spec.finder);
    dls_scratch_free(&windows->memory);
    dls_free(windows);
}

/* The rows of a window that lie in one record. */
typedef struct {
    uint64_t position; /* among the spec's records */
    uint64_t record, record_rows;
    uint64_t first_row, rows;
    uint64_t done; /* the window's rows before these */
} part;

static void describe_part(const dls_windows_spec *spec, uint64_t row, part *part)
{
    while ((uint64_t)spec->ends[part->position] <= row)
        part->position++;
    uint64_t begin = part->position ? (uint64_t)spec->ends[part->position - 1] : 0;
    part->record = spec->records ? (uint64_t)spec->records[part->position] : part->position;
    part->record_rows = (uint64_t)spec->ends[part->position] - begin;
    part->first_row = row - begin;
    part->rows = dls_min(part->record_rows - part->first_row, spec->shape[0] - part->done);
}

static part first_part(const dls_windows_spec *spec, uint64_t index)
{
    part part = {0};
    uint64_t row = index * spec->stride;
    for (uint64_t span = spec->record_count; span > 1; span -= span / 2)
        part.position += (uint64_t)spec->ends[part.position + span / 2 - 1] <= row ? span / 2 : 0;
    describe_part(spec, row, &part);
    return part;
}

static bool next_part(const dls_windows_spec *spec, uint64_t index, part *part)
{
    part->done += part->rows;
    if (part->done == spec->shape[0])
        return false;
    describe_part(spec, index * spec->stride + part->done, part);
    return true;
}

typedef struct {
    dls_record record;
    dls_payload payload;
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS];
} opened_part;

static bool open_part(const dls_windows_spec *spec, part part, dls_scratch *scratch,
                      opened_part *opened)
{
    dls_place places[DLS_MAX_DEPTH + 1], *place = &places[spec->finder.last];
    if (!dls_arena_open_record(spec->base, part.record, scratch, &opened->record) ||
        !dls_finder_run(&spec->finder, &opened->record, places))
        return false;
    if (!place->node || !dls_node_is_array(place->node) || place->node->count != spec->ndim ||
        place->node->item_size != spec->item_size)
        return dls_fail_malformed("a field does not match the schema");
    if (!dls_payload_parse(&opened->record, place->node, &place->values, &opened->payload))
        return false;
    for (uint32_t axis = 0; axis < spec->ndim; axis++) {
        if (opened->payload.shape[axis] != (axis ? spec->shape[axis] : part.record_rows))
            return dls_fail_malformed("a field does not match the schema");
        opened->start[axis] = axis ? 0 : part.first_row;
        opened->count[axis] = axis ? spec->shape[axis] : part.rows;
    }
    return true;
}

static const uint8_t *view_rows(const dls_payload *payload, uint64_t skipped, uint64_t size)
{
    if (payload->storage == DLS_INLINE)
        return payload->data + skipped;
    return dls_file_peek(&payload->record->store->file, payload->blob.offset + skipped, size, NULL);
}

bool dls_windows_open_record(const dls_windows *windows, uint64_t index, dls_scratch *scratch,
                             dls_record *record)
{
    const dls_windows_spec *spec = &windows->spec;
    uint64_t size = windows->layout.size;
    *record = (dls_record){.layout = (dls_node *)&windows->layout};
    uint8_t *joined = NULL;
    part part = first_part(spec, index);
    do {
        opened_part opened;
        if (!open_part(spec, part, scratch, &opened))
            return dls_arena_blame(spec->base, part.record);
        record->store = opened.record.store;
        if (part.rows == spec->shape[0] && dls_payload_is_mapped(&opened.payload)) {
            const uint8_t *rows =
                view_rows(&opened.payload, part.first_row * windows->row_size, size);
            if (!rows)
                return dls_arena_blame(spec->base, part.record);
            record->values = dls_cursor_over(rows, size);
            record->is_mapped = true;
            return true;
        }
        if (!joined && !(joined = dls_scratch_take(scratch, size)))
            return false;
        if (!dls_payload_read_box(&opened.payload, opened.start, opened.count,
                                  joined + part.done * windows->row_size))
            return dls_arena_blame(spec->base, part.record);
    } while (next_part(spec, index, &part));
    record->values = dls_cursor_over(joined, size);
    return true;
}

bool dls_windows_plan(const dls_windows *windows, uint64_t index, dls_scratch *scratch,
                      dls_ranges *ranges)
{
    const dls_windows_spec *spec = &windows->spec;
    part part = first_part(spec, index);
    do {
        uint64_t own_index = part.record;
        const dls_store *store = dls_arena_store_of(spec->base, &own_index);
        dls_entry entry;
        opened_part opened;
        if (!dls_store_entry(store, own_index, &entry))
            return false;
        /* To learn where the rows lie is a read of its own, which only a large record repays. */
        if (dls_form_size(entry.form) <= SMALL_RECORD)
            dls_ranges_add(ranges, &store->file,
                           (dls_extent){entry.offset, dls_form_size(entry.form)});
        else if (!open_part(spec, part, scratch, &opened) ||
                 !dls_payload_plan_box(&opened.payload, opened.start, opened.count, ranges))
            return false;
    } while (next_part(spec, index, &part));
    return true;
}
