/* In a fixed layout every field lies at the same offset in all records. So the gatherer searches
 * the first record of each such layout, remembers the offsets, and copies the others a few
 * samples after it has opened them, by when their memory has arrived. */
#include "batch/gatherer.h"

#include "batch/lists.h"
#include "batch/rows.h"
#include "store/payload.h"
#include "view/preload.h"

enum {
    MOST_PARTS = 8,
    MOST_LAYOUTS = 8,
    MOST_WAITING = 16
};

static const uint64_t ODD_FACTOR = 0x9e3779b97f4a7c15;

/* A record's values: one run of bytes, or for a joined record several. */
typedef struct {
    uint32_t count;
    bool is_mapped;
    uint64_t size;
    uint64_t signature; /* of the layouts and sizes; 0 unless all the layouts are fixed */
    const dls_record *records[MOST_PARTS];
} parts;

typedef struct {
    uint32_t part;
    uint64_t offset;
    const dls_node *node;
} fixed_field;

typedef struct {
    dls_gatherer *gatherer;
    const dls_op_field *field; /* NULL for a copy */
    dls_payload payload;
} found_field;

struct dls_gatherer {
    dls_task *task;
    const dls_gather *gather;
    dls_op_workspace *workspace;
    bool is_on_pool, times_decoding;
    uint64_t bytes_read;
    /* For the sample in hand. */
    dls_value *values;
    found_field *found;
    dls_op_input *inputs;
    dls_array *outputs;
    /* The fixed layouts that were met last, and where each has each field. */
    uint64_t signatures[MOST_LAYOUTS], layouts_met;
    uint64_t part_counts[MOST_LAYOUTS], part_sizes[MOST_LAYOUTS][MOST_PARTS];
    fixed_field *fixed;
    /* For each copied field, a ring of its bytes in the latest samples, which wait to be copied. */
    const uint8_t *(*waiting)[MOST_WAITING];
    uint64_t waiting_count, delay;
};

/* Reading the clock costs as much as gathering a small sample, so it is only done around lz4. */
static uint64_t start_decoding(const dls_gatherer *self)
{
    return self->times_decoding ? dls_now() : 0;
}

static void stop_decoding(const dls_gatherer *self, uint64_t started)
{
    if (started)
        self->workspace->decode_ns += dls_now() - started;
}

static inline void add_part(parts *parts, const dls_record *record)
{
    uint64_t size = dls_cursor_left(&record->values);
    bool is_fixed = record->layout->is_fixed && record->layout->hash && parts->count < MOST_PARTS;
    parts->signature = is_fixed && parts->signature
                           ? ((parts->signature ^ record->layout->hash) * ODD_FACTOR + 2 * size) | 1
                           : 0;
    parts->size += size;
    if (is_fixed && !record->parts) {
        parts->is_mapped &= record->is_mapped;
        parts->records[parts->count++] = record;
    }
}

static void add_joined_parts(parts *parts, const dls_parts *joined)
{
    for (uint32_t i = 0; i < joined->count; i++) {
        add_part(parts, &joined->records[i]);
        if (joined->records[i].parts)
            add_joined_parts(parts, joined->records[i].parts);
    }
}

/* NULL unless the record's layout has been remembered. Without branches, as layouts alternate. */
static inline const fixed_field *recall(const dls_gatherer *self, const parts *parts)
{
    uint64_t after = 0;
    for (uint64_t i = 0; i < dls_min(self->layouts_met, MOST_LAYOUTS); i++)
        after = self->signatures[i] == parts->signature ? i + 1 : after;
    /* A file could forge a signature, so the offsets must be known to fit. */
    for (uint32_t i = 0; after && i < parts->count; i++)
        after = self->part_sizes[after - 1][i] == dls_cursor_left(&parts->records[i]->values)
                    ? after
                    : 0;
    return after && self->part_counts[after - 1] == parts->count
               ? self->fixed + (after - 1) * self->gather->field_count
               : NULL;
}

static void remember(dls_gatherer *self, const parts *parts)
{
    uint64_t slot = self->layouts_met++ % MOST_LAYOUTS;
    self->signatures[slot] = parts->signature;
    self->part_counts[slot] = parts->count;
    for (uint32_t i = 0; i < parts->count; i++)
        self->part_sizes[slot][i] = dls_cursor_left(&parts->records[i]->values);
    for (uint32_t i = 0; i < self->gather->field_count; i++) {
        const dls_value *value = &self->values[self->gather->fields[i]];
        uint32_t part = 0;
        while (parts->records[part] != value->record)
            part++;
        uint64_t offset = (uint64_t)(self->found[i].payload.data - value->record->values.start);
        self->fixed[slot * self->gather->field_count + i] =
            (fixed_field){part, offset, value->node};
    }
}

static inline const uint8_t *bytes_of(const parts *parts, fixed_field field)
{
    return parts->records[field.part]->values.start + field.offset;
}

static inline uint8_t *row_of(const dls_gatherer *self, uint32_t copy, uint64_t sample)
{
    return self->task->outputs[copy].rows + sample * self->gather->copy_sizes[copy];
}

static uint64_t size_outside_head(const dls_payload *payload)
{
    if (payload->storage == DLS_APART)
        return payload->blob.size;
    return payload->storage == DLS_LINKED ? payload->size : 0;
}

static bool read_box(const dls_op_input *input, const uint64_t *start, const uint64_t *count,
                     void *out)
{
    const found_field *found = input->context;
    uint64_t started = start_decoding(found->gatherer);
    bool is_read = dls_payload_read_box(&found->payload, start, count, out);
    stop_decoding(found->gatherer, started);
    uint64_t size = found->payload.item_size;
    for (uint32_t axis = 0; axis < input->ndim; axis++)
        size *= count[axis];
    found->gatherer->bytes_read += size;
    return is_read;
}

static bool matches(const dls_gatherer *self, uint32_t i, const dls_node *node)
{
    const dls_op_field *field = self->found[i].field;
    const dls_payload *payload = &self->found[i].payload;
    if (!field)
        return payload->size == self->gather->copy_sizes[i];
    if (field->kind == DLS_IMAGE_FIELD)
        return node->tag == DLS_IMAGE || node->tag == DLS_BYTES;
    return dls_node_is_array(node) &&
           dls_op_field_fits(field, payload->item_size, payload->ndim, payload->shape);
}

/* A record without objects may have a list where the others have arrays, or the reverse. */
static bool is_empty(dls_value value)
{
    dls_list list;
    dls_payload payload;
    if (value.node && value.node->tag == DLS_LIST)
        return dls_list_begin(value.node, &value.cursor, &list) && list.count == 0;
    return value.node && dls_node_is_array(value.node) &&
           dls_payload_parse(value.record, value.node, &value.cursor, &payload) &&
           payload.size == 0;
}

/* Copies field i into its row, or makes it an input. */
static bool take_field(dls_gatherer *self, uint32_t i, uint64_t sample)
{
    dls_value value = self->values[self->gather->fields[i]];
    const dls_op_field *field = self->found[i].field;
    dls_payload *payload = &self->found[i].payload;
    dls_op_input *input = &self->inputs[i];
    if (field && field->has_rows && is_empty(value)) {
        *input = (dls_op_input){.data = (const uint8_t *)""};
        return true;
    }
    if (field && field->kind == DLS_LIST_FIELD)
        return dls_list_read(field, value, &self->workspace->scratch, input);
    bool has_payload = value.node && value.node->tag != DLS_VARINT && value.node->tag < DLS_LIST;
    if (has_payload && !dls_payload_parse(value.record, value.node, &value.cursor, payload))
        return false;
    if (!has_payload || !matches(self, i, value.node))
        return dls_fail_malformed("a field does not match the schema");
    *input = (dls_op_input){field && field->kind == DLS_IMAGE_FIELD,
                            payload->ndim,
                            payload->shape,
                            NULL,
                            payload->size,
                            read_box,
                            &self->found[i],
                            self->task->indices[sample] + 1};
    bool is_small = payload->size <= DLS_LARGEST_READ_WHOLE && dls_payload_is_mapped(payload);
    if (field && !input->is_image && payload->storage != DLS_INLINE && !is_small)
        return true;
    self->bytes_read += size_outside_head(payload);
    bool streams = self->is_on_pool && payload->storage == DLS_APART;
    if (!field && !(streams && dls_payload_is_mapped(payload)))
        return dls_payload_read(payload, row_of(self, i, sample));
    input->data = dls_payload_view(payload, &self->workspace->scratch);
    if (input->data && !field)
        dls_row_stream((dls_row){input->data, input->data, payload->size}, row_of(self, i, sample));
    return input->data != NULL;
}

static bool take_fields(dls_gatherer *self, const dls_record *record, const parts *parts,
                        uint64_t sample)
{
    if (!dls_finder_run(self->gather->finder, record, self->values))
        return false;
    for (uint32_t i = 0; i < self->gather->field_count; i++)
        if (!take_field(self, i, sample))
            return false;
    if (parts->signature)
        remember(self, parts);
    return true;
}

static void take_fixed_fields(dls_gatherer *self, const fixed_field *fixed, const parts *parts,
                              uint64_t sample)
{
    const dls_gather *gather = self->gather;
    for (uint32_t i = 0; i < gather->copy_count; i++) {
        const uint8_t *bytes = bytes_of(parts, fixed[i]);
        if (self->is_on_pool && gather->view->is_assembled)
            dls_row_stream((dls_row){bytes, bytes, gather->copy_sizes[i]}, row_of(self, i, sample));
        else
            memcpy(row_of(self, i, sample), bytes, gather->copy_sizes[i]);
    }
    for (uint32_t i = gather->copy_count; i < gather->field_count; i++) {
        const dls_node *node = fixed[i].node;
        self->inputs[i] = (dls_op_input){false, node->count, node->shape, bytes_of(parts, fixed[i]),
                                         .size = node->size};
    }
}

static bool run_pipelines(dls_gatherer *self, uint64_t sample)
{
    const dls_gather *gather = self->gather;
    dls_task *task = self->task;
    const dls_op_input *inputs = self->inputs + gather->copy_count;
    const dls_task_output *outputs = task->outputs + gather->copy_count;
    for (uint32_t number = 0; number < gather->pipeline_count; number++) {
        const dls_pipeline *pipeline = &gather->pipelines[number];
        size_t count = pipeline->chain_count;
        for (size_t i = 0; i < count; i++) {
            self->outputs[i].unwritten = NULL;
            self->outputs[i].data =
                outputs[i].samples ? NULL : outputs[i].rows + sample * pipeline->chains[i].row_size;
        }
        dls_ops_result result = dls_pipeline_run(
            pipeline, inputs, dls_task_key(task, sample, number), self->workspace, self->outputs);
        if (result == DLS_OPS_FAILED)
            return false;
        if (result == DLS_OPS_NEEDS_PILLOW)
            task->needs_pillow[sample * gather->pipeline_count + number] = true;
        for (size_t i = 0; i < count; i++)
            if (outputs[i].samples)
                outputs[i].samples[sample] = self->outputs[i];
        inputs += pipeline->field_count;
        outputs += count;
    }
    return true;
}

static inline void copy_waiting(dls_gatherer *self, uint32_t i, uint64_t sample,
                                const uint8_t *later)
{
    dls_row row = {self->waiting[i][sample % MOST_WAITING], later, self->gather->copy_sizes[i]};
    if (self->is_on_pool)
        dls_row_stream(row, row_of(self, i, sample));
    else
        dls_row_copy(row, row_of(self, i, sample));
}

/* The sample takes the place of the one that has waited longest. */
static inline void copy_later(dls_gatherer *self, const fixed_field *fixed, const parts *parts,
                              uint64_t sample)
{
    for (uint32_t i = 0; i < self->gather->copy_count; i++) {
        const uint8_t *bytes = bytes_of(parts, fixed[i]);
        if (self->waiting_count == self->delay)
            copy_waiting(self, i, sample - self->delay, bytes);
        else
            dls_preload(bytes, self->gather->copy_sizes[i]);
        self->waiting[i][sample % MOST_WAITING] = bytes;
    }
    self->waiting_count += self->waiting_count < self->delay;
}

/* The samples that wait are those just before `end`. */
static void copy_all_waiting(dls_gatherer *self, uint64_t end)
{
    for (; self->waiting_count; self->waiting_count--)
        for (uint32_t i = 0; i < self->gather->copy_count; i++)
            copy_waiting(self, i, end - self->waiting_count,
                         self->waiting[i][(end - 1) % MOST_WAITING]);
}

/* Sets *waits where the sample can be copied later, from the mapping. */
static inline bool gather_sample(dls_gatherer *self, uint64_t sample, bool *waits)
{
    const dls_gather *gather = self->gather;
    dls_scratch *scratch = &self->workspace->scratch;
    if (scratch->used)
        dls_scratch_reset(scratch);
    uint64_t started = start_decoding(self);
    dls_record record;
    if (!dls_view_open(gather->view, (uint64_t)self->task->indices[sample], scratch, &record))
        return false;
    parts parts;
    parts.count = parts.size = 0;
    parts.signature = parts.is_mapped = true;
    add_part(&parts, &record);
    if (record.parts)
        add_joined_parts(&parts, record.parts);
    self->bytes_read += parts.size;
    const fixed_field *fixed = recall(self, &parts);
    if ((*waits = fixed && parts.is_mapped && gather->pipeline_count == 0)) {
        copy_later(self, fixed, &parts, sample);
        return true;
    }
    copy_all_waiting(self, sample);
    if (fixed)
        take_fixed_fields(self, fixed, &parts, sample);
    else if (!take_fields(self, &record, &parts, sample))
        return false;
    stop_decoding(self, started);
    return run_pipelines(self, sample);
}

bool dls_gatherer_run(dls_gatherer *self, uint64_t first, uint64_t end)
{
    const int64_t *indices = self->task->indices;
    bool waits = false;
    for (uint64_t sample = first, preloaded = first; sample < end; sample++) {
        if (sample >= preloaded) {
            dls_preload_records(self->gather->view, indices + sample, end - sample, waits);
            preloaded = sample + DLS_PRELOAD_BURST;
        }
        if (!gather_sample(self, sample, &waits)) {
            copy_all_waiting(self, sample);
            return dls_view_blame(self->gather->view, (uint64_t)indices[sample]);
        }
    }
    copy_all_waiting(self, end);
    self->task->bytes_read += self->bytes_read;
    self->bytes_read = 0;
    return true;
}

dls_gatherer *dls_gatherer_new(dls_task *task, bool is_on_pool, dls_op_workspace *workspace,
                               dls_scratch *memory)
{
    const dls_gather *gather = task->gather;
    uint64_t fields = gather->field_count;
    dls_gatherer *self = dls_scratch_take(memory, sizeof *self);
    if (!self)
        return NULL;
    *self = (dls_gatherer){
        task,
        gather,
        workspace,
        is_on_pool,
        .times_decoding = is_on_pool && gather->view->features & DLS_FEATURE_LZ4,
        .values = dls_scratch_take(memory, (gather->finder->last + 1UL) * sizeof *self->values),
        .found = dls_scratch_take(memory, fields * sizeof *self->found),
        .inputs = dls_scratch_take(memory, fields * sizeof *self->inputs),
        .outputs = dls_scratch_take(memory, gather->output_count * sizeof *self->outputs),
        .fixed = dls_scratch_take(memory, MOST_LAYOUTS * fields * sizeof *self->fixed),
        .waiting = dls_scratch_take(memory, gather->copy_count * sizeof *self->waiting),
    };
    if (!self->values || !self->found || !self->inputs || !self->outputs || !self->fixed ||
        !self->waiting)
        return NULL;
    uint64_t size = 1;
    for (uint32_t i = 0; i < gather->copy_count; i++) {
        self->found[i].field = NULL;
        size += gather->copy_sizes[i];
    }
    self->delay = dls_min(DLS_BYTES_AHEAD / size + 1, MOST_WAITING);
    for (uint32_t number = 0, i = gather->copy_count; number < gather->pipeline_count; number++)
        for (size_t f = 0; f < gather->pipelines[number].field_count; f++, i++) {
            self->found[i].gatherer = self;
            self->found[i].field = &gather->pipelines[number].fields[f];
        }
    return self;
}
