/* Fills batches from a view: copies fields of one size into rows, and sends others through ops. */
#ifndef DLS_TASK_H
#define DLS_TASK_H

#include "base/pool.h"
#include "ops/pipeline.h"
#include "view/view.h"

/* What to gather. It owns nothing. */
typedef struct {
    dls_view *view;
    const dls_finder *finder;
    /* The finder's numbers: for the copied fields, and then for the inputs of each pipeline. */
    const uint32_t *fields;
    const uint64_t *copy_sizes;
    const dls_pipeline *pipelines;
    /* The outputs are the copied fields, and then the chains of each pipeline. */
    uint32_t copy_count, pipeline_count, field_count, output_count;
} dls_gather;

/* Where one output of a task goes. */
typedef struct {
    uint8_t *rows;       /* the caller's memory, with a row for each sample; or else: */
    dls_array *samples;  /* for a chain with a batch step, each sample's array, and... */
    dls_column *columns; /* ...what that step has made of each batch */
} dls_task_output;

/* Some batches to gather. Fill in the first part, zero the rest, and call dls_task_prepare. */
typedef struct {
    dls_work work;
    const dls_gather *gather;
    uint64_t count;
    uint64_t piece;         /* how many samples a thread takes at a time */
    const int64_t *indices; /* each below the view's count */
    bool is_read_ahead;     /* the records should be cached, so they are not fetched first */
    /* Only for a gather with pipelines. */
    uint64_t batch_count;
    const int64_t *sizes; /* of the batches */
    uint64_t seed;
    const int64_t *epochs, *positions;

    dls_task_output *outputs;
    bool *needs_pillow; /* for each sample and pipeline whose outputs the caller must put */
    dls_scratch memory;
    dls_scratch *results; /* for each piece, the arrays that wait for a batch step */
    _Atomic uint64_t next, unfinished;
    atomic_bool is_stopped; /* set it to cancel the task */
    atomic_bool has_failed, missed_the_cache;
    bool is_finished;
    dls_error failure;
    _Atomic uint64_t io_ns, decode_ns, busy_ns; /* the last includes the other two */
    _Atomic uint64_t bytes_read;
    uint64_t ragged_bytes; /* that the batch steps made */
} dls_task;

/* Makes `outputs`, whose `rows` the caller then sets. Free the task even if this fails. */
bool dls_task_prepare(dls_task *task) DLS_CHECKED;
void dls_task_free(dls_task *task);

/* On the calling thread, or on a pool's. Either way, `has_failed` tells how it ended. */
void dls_task_run(dls_task *task);
void dls_task_start(dls_task *task, dls_pool *pool);

/* What decides the random draws of one pipeline for one sample. */
uint64_t dls_task_key(const dls_task *task, uint64_t sample, uint32_t pipeline);

/* Copies in an array that was left to Pillow. Only one thread at a time may. */
bool dls_task_put(dls_task *task, uint64_t sample, uint32_t output,
                  const dls_array *array) DLS_CHECKED;
/* Runs the batch steps. A task that needs no Pillow has done that by itself. */
bool dls_task_finish(dls_task *task) DLS_CHECKED;

/* NULL for a copied field. */
const dls_chain *dls_gather_chain(const dls_gather *gather, uint32_t output);

#endif
