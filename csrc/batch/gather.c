#include "batch/gather.h"

#include <sys/resource.h>
#include <sys/time.h>

#include "base/random.h"
#include "batch/rows.h"
#include "store/payload.h"
#include "view/prefetch.h"
#include "view/preload.h"

enum {
    LARGEST_READ_WHOLE = 256 << 10
};

/* One thread's memory, kept from job to job. */
typedef struct {
    dls_op_workspace workspace;
    dls_scratch job_memory;
} workbench;

typedef struct {
    dls_job *job;
    const dls_plan *plan;
    dls_op_workspace *workspace;
    dls_place *places;
    dls_payload *payloads;
    dls_op_input *inputs;
    dls_op_output *outputs;
    bool is_on_pool, times_decoding;
    uint64_t bytes_read;
    /* The last layout without variable parts, and where its fields lie. */
    const dls_node *fixed_layout;
    uint64_t fixed_size, *fixed_offsets;
    bool may_burst; /* the last record would have suited gather_burst */
} turn;

uint64_t dls_job_key(const dls_job *job, uint64_t sample, uint32_t stage)
{
    uint64_t of_epoch = dls_random_mix(job->seed, (uint64_t)job->epochs[sample]);
    return dls_random_mix(dls_random_mix(of_epoch, (uint64_t)job->positions[sample]), stage);
}

/* Reading the clock costs as much as gathering a small sample, so it is only done around lz4. */
static uint64_t start_decoding(const turn *turn)
{
    return turn->times_decoding ? dls_now() : 0;
}

static void stop_decoding(const turn *turn, uint64_t started)
{
    if (started)
        turn->workspace->decode_ns += dls_now() - started;
}

static uint8_t *row_of(const turn *turn, uint32_t output, uint64_t sample)
{
    return (uint8_t *)turn->job->outputs[output] + sample * turn->plan->row_sizes[output];
}

static bool parse_field(const turn *turn, const dls_record *record, uint32_t field,
                        dls_payload *payload)
{
    dls_place place = turn->places[field];
    if (!place.node || place.node->tag == DLS_VARINT || place.node->tag >= DLS_LIST)
        return dls_fail_malformed("a field does not match the schema");
    return dls_payload_parse(record, place.node, &place.values, payload);
}

static uint64_t size_outside_head(const dls_payload *payload)
{
    if (payload->storage == DLS_APART)
        return payload->blob.size;
    return payload->storage == DLS_LINKED ? payload->size : 0;
}

static bool has_fixed_layout(const turn *turn, const dls_record *record)
{
    return turn->fixed_layout && record->layout == turn->fixed_layout &&
           dls_cursor_left(&record->values) == turn->fixed_size;
}

static bool copy_fields(turn *turn, const dls_record *record, uint64_t sample)
{
    const dls_plan *plan = turn->plan;
    if (has_fixed_layout(turn, record)) {
        for (uint32_t i = 0; i < plan->copy_count; i++) {
            dls_rows row = {&record->values.start, 1, turn->fixed_offsets[i], plan->row_sizes[i]};
            dls_rows_copy(row, row_of(turn, i, sample));
        }
        return true;
    }
    turn->fixed_layout = NULL;
    if (!dls_finder_run(plan->finder, record, turn->places))
        return false;
    for (uint32_t i = 0; i < plan->copy_count; i++) {
        dls_payload payload;
        if (!parse_field(turn, record, plan->copied_fields[i], &payload))
            return false;
        if (payload.size != plan->row_sizes[i])
            return dls_fail_malformed("a field does not match the schema");
        if (!dls_payload_read(&payload, row_of(turn, i, sample)))
            return false;
        turn->bytes_read += size_outside_head(&payload);
        if (record->layout->is_fixed)
            turn->fixed_offsets[i] = (uint64_t)(payload.data - record->values.start);
    }
    return true;
}

typedef struct {
    turn *turn;
    const dls_payload *payload;
} box_source;

static bool read_box(const dls_op_input *input, const uint64_t *start, const uint64_t *count,
                     void *out)
{
    const box_source *source = input->context;
    uint64_t started = start_decoding(source->turn);
    bool is_read = dls_payload_read_box(source->payload, start, count, out);
    stop_decoding(source->turn, started);
    uint64_t size = source->payload->item_size;
    for (uint32_t axis = 0; axis < input->ndim; axis++)
        size *= count[axis];
    source->turn->bytes_read += size;
    return is_read;
}

static bool matches(const dls_stage_input *expected, const dls_node *node,
                    const dls_payload *payload)
{
    if (expected->is_image)
        return node->tag == DLS_IMAGE;
    if (!dls_node_is_array(node) || payload->item_size != expected->item_size ||
        payload->ndim != expected->ndim)
        return false;
    for (uint32_t axis = 0; axis < payload->ndim; axis++)
        if (expected->shape[axis] >= 0 && (uint64_t)expected->shape[axis] != payload->shape[axis])
            return false;
    return true;
}

static bool prepare_inputs(turn *turn, const dls_record *record)
{
    const dls_plan *plan = turn->plan;
    for (uint32_t i = 0; i < plan->input_count; i++) {
        dls_payload *payload = &turn->payloads[i];
        dls_op_input *input = &turn->inputs[i];
        if (!parse_field(turn, record, plan->inputs[i].field, payload))
            return false;
        if (!matches(&plan->inputs[i], turn->places[plan->inputs[i].field].node, payload))
            return dls_fail_malformed("a field does not match the schema");
        input->ndim = payload->ndim;
        input->shape = payload->shape;
        input->size = payload->size;
        input->data = NULL;
        bool is_small = payload->size <= LARGEST_READ_WHOLE && dls_payload_is_mapped(payload);
        if (!input->is_image && payload->storage != DLS_INLINE && !is_small)
            continue;
        if (!(input->data = dls_payload_view(payload, &turn->workspace->scratch)))
            return false;
        turn->bytes_read += size_outside_head(payload);
    }
    return true;
}

/* Points the inputs at a record of the layout that they were last prepared for. */
static void repeat_inputs(turn *turn, const dls_record *record)
{
    const uint64_t *offsets = turn->fixed_offsets + turn->plan->copy_count;
    for (uint32_t i = 0; i < turn->plan->input_count; i++)
        turn->inputs[i].data = record->values.start + offsets[i];
}

static void remember_layout(turn *turn, const dls_record *record)
{
    if (!record->layout->is_fixed || record->has_own_layout)
        return;
    turn->fixed_layout = record->layout;
    turn->fixed_size = dls_cursor_left(&record->values);
    uint64_t *offsets = turn->fixed_offsets + turn->plan->copy_count;
    for (uint32_t i = 0; i < turn->plan->input_count; i++)
        offsets[i] = (uint64_t)(turn->inputs[i].data - record->values.start);
}

static bool run_stages(turn *turn, uint64_t sample)
{
    const dls_plan *plan = turn->plan;
    const dls_op_input *inputs = turn->inputs;
    for (uint32_t number = 0, first = plan->copy_count; number < plan->stage_count; number++) {
        dls_stage stage = plan->stages[number];
        for (uint32_t i = first; i < first + stage.output_count; i++)
            turn->outputs[i].data =
                plan->row_sizes[i] == DLS_RAGGED ? NULL : row_of(turn, i, sample);
        dls_ops_result result =
            dls_pipeline_run(stage.pipeline, inputs, dls_job_key(turn->job, sample, number),
                             turn->workspace, turn->outputs + first);
        if (result == DLS_OPS_FAILED)
            return false;
        if (result == DLS_OPS_NEEDS_PILLOW)
            turn->job->needs_pillow[sample * plan->stage_count + number] = true;
        for (uint32_t i = first; i < first + stage.output_count; i++)
            if (result == DLS_OPS_DONE && plan->row_sizes[i] == DLS_RAGGED)
                ((dls_op_output *)turn->job->outputs[i])[sample] = turn->outputs[i];
        inputs += stage.input_count;
        first += stage.output_count;
    }
    return true;
}

static inline bool open_sample(const turn *turn, uint64_t sample, dls_record *record)
{
    dls_scratch *scratch = &turn->workspace->scratch;
    if (scratch->used)
        dls_scratch_reset(scratch);
    return dls_arena_open_record(turn->plan->arena, (uint64_t)turn->job->indices[sample], scratch,
                                 record);
}

static bool gather_sample(turn *turn, uint64_t sample)
{
    dls_record record;
    uint64_t started = start_decoding(turn);
    if (!open_sample(turn, sample, &record) || !copy_fields(turn, &record, sample))
        return false;
    stop_decoding(turn, started);
    turn->bytes_read += dls_cursor_left(&record.values);
    if (turn->fixed_layout)
        repeat_inputs(turn, &record);
    else if (prepare_inputs(turn, &record))
        remember_layout(turn, &record);
    else
        return false;
    turn->may_burst = turn->fixed_layout && record.is_mapped && turn->plan->stage_count == 0;
    return run_stages(turn, sample);
}

/* The fastest way, for mapped records of the fixed layout with no ops to run. Returns how many of
 * the samples from `first` on it has gathered; whatever stopped it is left to gather_sample. */
static uint64_t gather_burst(turn *turn, uint64_t first, uint64_t end)
{
    const dls_plan *plan = turn->plan;
    const uint8_t *records[DLS_PRELOAD_BURST];
    uint64_t count = 0;
    for (; count < dls_min(end - first, DLS_PRELOAD_BURST); count++) {
        dls_record record;
        if (!open_sample(turn, first + count, &record) || !record.is_mapped ||
            !has_fixed_layout(turn, &record))
            break;
        records[count] = record.values.start;
    }
    for (uint64_t i = 0; i < count; i++)
        dls_preload(records[i], turn->fixed_size);
    for (uint32_t i = 0; i < plan->copy_count; i++) {
        dls_rows rows = {records, count, turn->fixed_offsets[i], plan->row_sizes[i]};
        (turn->is_on_pool ? dls_rows_stream : dls_rows_copy)(rows, row_of(turn, i, first));
    }
    turn->bytes_read += count * turn->fixed_size;
    turn->may_burst = count == dls_min(end - first, DLS_PRELOAD_BURST);
    return count;
}

static bool gather_piece(turn *turn, uint64_t first, uint64_t end)
{
    const dls_arena *arena = turn->plan->arena;
    const int64_t *indices = turn->job->indices;
    for (uint64_t sample = first, preloaded = first; sample < end;) {
        if (turn->may_burst) {
            sample += gather_burst(turn, sample, end);
            continue;
        }
        if (sample >= preloaded) {
            dls_preload_records(arena, indices + sample, end - sample);
            preloaded = sample + DLS_PRELOAD_BURST;
        }
        if (!gather_sample(turn, sample))
            return dls_arena_blame(arena, (uint64_t)indices[sample]);
        sample++;
    }
    return true;
}

static bool begin_turn(dls_job *job, workbench *bench, turn *turn)
{
    const dls_plan *plan = job->plan;
    dls_scratch *memory = &bench->job_memory;
    dls_scratch_reset(memory);
    uint64_t inputs = plan->input_count;
    turn->job = job;
    turn->plan = plan;
    turn->workspace = &bench->workspace;
    turn->places = dls_scratch_take(memory, (plan->finder->last + 1UL) * sizeof *turn->places);
    turn->payloads = dls_scratch_take(memory, inputs * sizeof *turn->payloads);
    turn->inputs = dls_scratch_take(memory, inputs * sizeof *turn->inputs);
    turn->outputs = dls_scratch_take(memory, plan->output_count * sizeof *turn->outputs);
    turn->fixed_offsets = dls_scratch_take(memory, (plan->copy_count + inputs) * sizeof(uint64_t));
    box_source *sources = dls_scratch_take(memory, inputs * sizeof *sources);
    if (!turn->places || !turn->payloads || !turn->inputs || !turn->outputs ||
        !turn->fixed_offsets || !sources)
        return false;
    for (uint32_t i = 0; i < inputs; i++) {
        sources[i] = (box_source){turn, &turn->payloads[i]};
        turn->inputs[i] =
            (dls_op_input){plan->inputs[i].is_image, .read_box = read_box, .context = &sources[i]};
    }
    return true;
}

static void fetch_records(const dls_job *job)
{
    /* Ops may want just a patch of a large array, and then fetch that themselves. */
    uint64_t largest = UINT64_MAX;
    for (uint32_t i = 0; i < job->plan->input_count; i++)
        largest = job->plan->inputs[i].is_image ? largest : LARGEST_READ_WHOLE;
    dls_prefetch_now(job->plan->arena, job->indices, job->count, largest);
}

static void take_turn(dls_job *job, workbench *bench, bool is_on_pool)
{
    turn turn = {.is_on_pool = is_on_pool};
    turn.times_decoding = is_on_pool && job->plan->arena->features & DLS_FEATURE_LZ4;
    bool succeeded = bench && begin_turn(job, bench, &turn);
    while (succeeded && !job->is_stopped) {
        uint64_t first = atomic_fetch_add(&job->next, job->piece);
        if (first >= job->count)
            break;
        if (first == 0) {
            uint64_t started = dls_now();
            fetch_records(job);
            job->times.io_ns += dls_now() - started;
        }
        succeeded = gather_piece(&turn, first, dls_min(first + job->piece, job->count));
    }
    dls_rows_flush();
    job->times.bytes_read += turn.bytes_read;
    if (!succeeded && !atomic_exchange(&job->has_failed, true)) {
        job->failure = *dls_error_last();
        job->is_stopped = true;
    }
}

static void workbench_empty(workbench *bench)
{
    dls_scratch_free(&bench->workspace.scratch);
    dls_scratch_free(&bench->job_memory);
}

static void workbench_free(void *bench)
{
    workbench_empty(bench);
    dls_free(bench);
}

void dls_job_run(dls_job *job)
{
    DLS_CLEANUP(workbench_empty) workbench bench = {0};
    take_turn(job, &bench, false);
}

typedef struct {
    uint64_t now, cpu_ns, disk_faults;
} usage;

static usage thread_usage(void)
{
    struct rusage own = {0};
    (void)getrusage(RUSAGE_THREAD, &own);
    struct timeval cpu;
    timeradd(&own.ru_utime, &own.ru_stime, &cpu);
    return (usage){dls_now(), (uint64_t)(cpu.tv_sec * 1000000 + cpu.tv_usec) * 1000,
                   (uint64_t)(own.ru_majflt + own.ru_inblock)};
}

static void run_on_pool(dls_work *work, dls_worker *worker)
{
    dls_job *job = (dls_job *)work;
    if (!worker->state)
        *worker = (dls_worker){dls_alloc_zeroed(1, sizeof(workbench)), workbench_free};
    workbench *bench = worker->state;
    usage before = thread_usage();
    take_turn(job, bench, true);
    usage after = thread_usage();
    uint64_t busy = after.now - before.now;
    job->times.busy_ns += busy;
    /* A page fault gives no sign that it waited for the disk, except in these counts. */
    if (after.disk_faults > before.disk_faults)
        job->times.io_ns += busy - dls_min(busy, after.cpu_ns - before.cpu_ns);
    if (bench) {
        job->times.decode_ns += bench->workspace.decode_ns;
        bench->workspace.decode_ns = 0;
    }
}

void dls_job_start(dls_job *job, dls_pool *pool)
{
    job->work.run = run_on_pool;
    uint64_t pieces = (job->count + job->piece - 1) / job->piece;
    dls_pool_start(pool, &job->work, (uint32_t)dls_max(1, dls_min(pieces, pool->max_threads)));
}
