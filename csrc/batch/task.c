#include "batch/task.h"

#include <sys/resource.h>
#include <sys/time.h>

#include "base/random.h"
#include "base/stream.h"
#include "batch/gatherer.h"
#include "view/prefetch.h"

enum {
    RECORDS_A_LOOK = 4 /* at whether the cache has lost any */
};

/* One thread's memory, kept from task to task. */
typedef struct {
    dls_op_workspace workspace;
    dls_scratch memory;
} thread_state;

uint64_t dls_task_key(const dls_task *task, uint64_t sample, uint32_t pipeline)
{
    uint64_t of_epoch = dls_random_mix(task->seed, (uint64_t)task->epochs[sample]);
    return dls_random_mix(dls_random_mix(of_epoch, (uint64_t)task->positions[sample]), pipeline);
}

const dls_chain *dls_gather_chain(const dls_gather *gather, uint32_t output)
{
    if (output < gather->copy_count)
        return NULL;
    const dls_pipeline *pipeline = gather->pipelines;
    for (output -= gather->copy_count; output >= pipeline->chain_count; pipeline++)
        output -= pipeline->chain_count;
    return &pipeline->chains[output];
}

static uint64_t piece_count(const dls_task *task)
{
    return (task->count + task->piece - 1) / task->piece;
}

static void *take_zeroed(dls_task *task, size_t size)
{
    void *memory = dls_scratch_take(&task->memory, size);
    return memory ? memset(memory, 0, size) : NULL;
}

bool dls_task_prepare(dls_task *task)
{
    const dls_gather *gather = task->gather;
    task->unfinished = task->count;
    if (!(task->outputs = take_zeroed(task, gather->output_count * sizeof *task->outputs)) ||
        !(task->needs_pillow = take_zeroed(task, task->count * gather->pipeline_count)) ||
        !(task->results = take_zeroed(task, (piece_count(task) + 1) * sizeof *task->results)))
        return false;
    for (uint32_t i = gather->copy_count; i < gather->output_count; i++) {
        dls_task_output *output = &task->outputs[i];
        if (dls_gather_chain(gather, i)->batch_step.op &&
            !((output->samples =
                   dls_scratch_take(&task->memory, task->count * sizeof(dls_array))) &&
              (output->columns = take_zeroed(task, task->batch_count * sizeof(dls_column)))))
            return false;
    }
    return true;
}

static void free_results(dls_task *task)
{
    for (uint64_t i = 0; task->results && i <= piece_count(task); i++)
        dls_scratch_free(&task->results[i]);
}

void dls_task_free(dls_task *task)
{
    free_results(task);
    for (uint32_t i = 0; task->outputs && i < task->gather->output_count; i++)
        for (uint64_t batch = 0; task->outputs[i].columns && batch < task->batch_count; batch++)
            dls_column_free(&task->outputs[i].columns[batch]);
    dls_scratch_free(&task->memory);
}

bool dls_task_put(dls_task *task, uint64_t sample, uint32_t number, const dls_array *array)
{
    const dls_chain *chain = dls_gather_chain(task->gather, number);
    const dls_task_output *output = &task->outputs[number];
    uint64_t size = dls_array_size(array, chain->item_size);
    if (!output->samples && size != chain->row_size)
        return dls_fail(DLS_VALUE, "the array is not of the shape that the ops were made for");
    uint8_t *out = output->samples ? dls_scratch_take(&task->results[piece_count(task)], size)
                                   : output->rows + sample * size;
    if (out && output->samples) {
        output->samples[sample] = *array;
        output->samples[sample].data = out;
        output->samples[sample].unwritten = NULL;
    }
    return out && memcpy(out, array->data, size);
}

bool dls_task_finish(dls_task *task)
{
    for (uint32_t i = 0; !task->is_finished && i < task->gather->output_count; i++) {
        const dls_array *samples = task->outputs[i].samples;
        for (uint64_t batch = 0; samples && batch < task->batch_count; batch++) {
            const dls_chain *chain = dls_gather_chain(task->gather, i);
            dls_column *column = &task->outputs[i].columns[batch];
            dls_column_free(column);
            *column =
                (dls_column){(uint64_t)task->sizes[batch], chain->item_size, .samples = samples};
            if (!chain->batch_step.op->run_batch(chain->batch_step.parameters, column))
                return false;
            task->ragged_bytes += dls_array_size(&column->values, column->item_size);
            samples += column->count;
        }
    }
    free_results(task);
    return task->is_finished = true;
}

/* Ops may want just a patch of a large array, and then fetch that themselves. */
static bool may_take_patches(const dls_gather *gather)
{
    for (uint32_t number = 0; number < gather->pipeline_count; number++)
        for (size_t i = 0; i < gather->pipelines[number].field_count; i++)
            if (gather->pipelines[number].fields[i].kind == DLS_ARRAY_FIELD)
                return true;
    return false;
}

static void fetch_records(dls_task *task, uint64_t first)
{
    const dls_gather *gather = task->gather;
    uint64_t largest = may_take_patches(gather) ? DLS_LARGEST_READ_WHOLE : UINT64_MAX;
    uint64_t started = dls_now();
    if (dls_prefetch_now(gather->view, task->indices + first, task->count - first, largest))
        task->missed_the_cache = true;
    task->io_ns += dls_now() - started;
}

/* Only its ops know which patch a sample takes. So each is tried without waiting for the server,
 * and what they lack is fetched together before they are tried again. */
static bool gather_patches(dls_task *task, dls_gatherer *gatherer, uint64_t first, uint64_t end)
{
    DLS_CLEANUP(dls_ranges_free) dls_ranges lacking = {0};
    DLS_SCOPED bool *is_done = dls_alloc_zeroed(end - first, sizeof *is_done);
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {0};
    dls_purpose_begin(&purpose);
    bool has_more = is_done;
    for (int pass = 1; has_more; pass++) {
        has_more = false;
        purpose.lacking = pass <= DLS_MOST_PASSES ? &lacking : NULL;
        for (uint64_t at = first; at < end; at++) {
            purpose.has_lacked = false;
            if (!is_done[at - first])
                is_done[at - first] = dls_gatherer_run(gatherer, at, at + 1) && !purpose.has_lacked;
            if (!is_done[at - first] && !purpose.has_lacked)
                return false;
            has_more |= !is_done[at - first];
        }
        uint64_t started = dls_now();
        purpose.lacking = NULL;
        if (has_more)
            dls_ranges_fetch(&lacking, NULL);
        task->io_ns += dls_now() - started;
    }
    return is_done;
}

/* Each thread waits for the fetch, since it could go on alone only by a round trip for each record.
 * Even what was read ahead may be gone. */
static bool gather_remote(dls_task *task, dls_gatherer *gatherer, uint64_t first, uint64_t end,
                          dls_fetched *span)
{
    bool takes_patches = may_take_patches(task->gather);
    for (uint64_t stop; first < end; first = stop) {
        if (dls_fetched_renew(span, task->gather->view, first))
            fetch_records(task, first);
        stop = dls_min(span->end, takes_patches ? end : dls_min(end, first + RECORDS_A_LOOK));
        if (!(takes_patches ? gather_patches(task, gatherer, first, stop)
                            : dls_gatherer_run(gatherer, first, stop)))
            return false;
    }
    return true;
}

/* The thread that gathers the last sample also runs the batch steps. */
static bool run_piece(dls_task *task, dls_gatherer *gatherer, uint64_t first, uint64_t end,
                      dls_fetched *span)
{
    bool is_remote = task->gather->view->session;
    if (first == 0 && !task->is_read_ahead && !is_remote)
        fetch_records(task, 0);
    if (!(is_remote ? gather_remote(task, gatherer, first, end, span)
                    : dls_gatherer_run(gatherer, first, end)))
        return false;
    bool is_last = atomic_fetch_sub(&task->unfinished, end - first) == end - first;
    return !is_last ||
           memchr(task->needs_pillow, true, task->count * task->gather->pipeline_count) ||
           dls_task_finish(task);
}

static void run_pieces(dls_task *task, thread_state *state, bool is_on_pool)
{
    if (state)
        dls_scratch_reset(&state->memory);
    dls_gatherer *gatherer =
        state ? dls_gatherer_new(task, is_on_pool, &state->workspace, &state->memory) : NULL;
    bool succeeded = gatherer != NULL;
    dls_fetched span = {0};
    while (succeeded && !task->is_stopped) {
        uint64_t first = atomic_fetch_add(&task->next, task->piece);
        if (first >= task->count)
            break;
        state->workspace.feeds_batch_ops = true;
        state->workspace.results = &task->results[first / task->piece];
        succeeded =
            run_piece(task, gatherer, first, dls_min(first + task->piece, task->count), &span);
    }
    dls_stream_flush();
    if (!succeeded && !atomic_exchange(&task->has_failed, true)) {
        task->failure = *dls_error_last();
        task->is_stopped = true;
    }
}

static void empty_state(thread_state *state)
{
    dls_scratch_free(&state->workspace.scratch);
    dls_scratch_free(&state->memory);
}

static void free_state(void *state)
{
    empty_state(state);
    dls_free(state);
    dls_recycling_end();
}

void dls_task_run(dls_task *task)
{
    DLS_CLEANUP(empty_state) thread_state state = {0};
    run_pieces(task, &state, false);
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
    dls_task *task = (dls_task *)work;
    if (task->next >= task->count)
        return;
    if (!worker->state) {
        *worker = (dls_worker){dls_alloc_zeroed(1, sizeof(thread_state)), free_state};
        if (worker->state)
            dls_recycling_begin();
    }
    thread_state *state = worker->state;
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {.cancelled = &task->is_stopped};
    dls_purpose_begin(&purpose);
    usage before = thread_usage();
    run_pieces(task, state, true);
    usage after = thread_usage();
    uint64_t busy = after.now - before.now;
    task->busy_ns += busy;
    /* A page fault gives no sign that it waited for the disk, except in these counts. */
    if (after.disk_faults > before.disk_faults) {
        task->io_ns += busy - dls_min(busy, after.cpu_ns - before.cpu_ns);
        task->missed_the_cache = true;
    }
    if (state) {
        task->decode_ns += state->workspace.decode_ns;
        state->workspace.decode_ns = 0;
    }
}

void dls_task_start(dls_task *task, dls_pool *pool)
{
    task->work.run = run_on_pool;
    dls_pool_start(pool, &task->work,
                   (uint32_t)dls_max(1, dls_min(piece_count(task), pool->max_threads)));
}
