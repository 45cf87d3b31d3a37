/* Fills batches: copies fields of the same size into rows, and sends others through ops. */
#ifndef DLS_GATHER_H
#define DLS_GATHER_H

#include "base/pool.h"
#include "ops/pipeline.h"
#include "store/finder.h"
#include "view/arena.h"

#define DLS_RAGGED UINT64_MAX

/* A field that ops take, and what the schema says that it is. An axis that varies is negative. */
typedef struct {
    uint32_t field;
    bool is_image;
    uint64_t item_size;
    uint32_t ndim;
    int64_t shape[DLS_OPS_MAX_DIMS];
} dls_stage_input;

/* Takes the next `input_count` of the plan's inputs, and fills the next `output_count` outputs. */
typedef struct {
    const dls_pipeline *pipeline;
    uint32_t input_count, output_count;
} dls_stage;

/* What to gather. It owns nothing. The outputs are the copied fields, then those of the stages. */
typedef struct {
    dls_arena *arena;
    const dls_finder *finder;
    const uint32_t *copied_fields;
    const dls_stage *stages;
    const dls_stage_input *inputs;
    const uint64_t *row_sizes; /* of each output, or DLS_RAGGED */
    uint32_t copy_count, stage_count, input_count, output_count;
} dls_plan;

typedef struct {
    _Atomic uint64_t io_ns, decode_ns, busy_ns; /* the last includes the other two */
    _Atomic uint64_t bytes_read;
} dls_job_times;

/* Some samples to gather. Fill in the first part and zero the rest. */
typedef struct {
    dls_work work;
    const dls_plan *plan;
    uint64_t count;
    uint64_t piece;         /* how many samples a thread takes at a time */
    const int64_t *indices; /* each below the arena's count */
    /* For each output, `count` rows; where it is ragged, `count` zeroed dls_op_outputs instead,
     * whose memory the caller frees. */
    void *const *outputs;
    /* Only for a plan with stages. */
    uint64_t seed;
    const int64_t *epochs, *positions;
    bool *needs_pillow; /* set for each sample and stage whose outputs are still to be made */

    _Atomic uint64_t next;
    atomic_bool is_stopped; /* set it to cancel the job */
    atomic_bool has_failed;
    dls_error failure;
    dls_job_times times;
} dls_job;

/* On the calling thread, or on a pool's. Either way, `has_failed` tells how it ended. */
void dls_job_run(dls_job *job);
void dls_job_start(dls_job *job, dls_pool *pool);

/* What decides the random draws of one stage for one sample. */
uint64_t dls_job_key(const dls_job *job, uint64_t sample, uint32_t stage);

#endif
