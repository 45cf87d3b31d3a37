/* The steps that make one output, and the three passes of a sample through them; see op.h. */
#ifndef DLS_CHAIN_H
#define DLS_CHAIN_H

#include "ops/op.h"

typedef struct {
    const dls_op *op;
    const void *parameters;
    uint64_t draw; /* steps with the same number get the same random bits */
} dls_step;

/* Pixels stay interleaved until they are written. */
typedef struct {
    const dls_step *steps;
    size_t step_count;
    bool planar;         /* the output is CHW */
    uint64_t item_size;  /* of the output */
    uint64_t row_size;   /* the bytes of an output that is stacked */
    dls_step batch_step; /* its op is NULL if the output is stacked */
} dls_chain;

/* One sample's draws for one chain. */
typedef struct {
    const dls_chain *chain;
    dls_geometry *geometries; /* one for each step */
    size_t first;             /* the steps before this one are done by a reduced decode */
    uint32_t axes;
    int64_t size[DLS_MAX_AXES]; /* of the output */
    uint64_t signature;         /* a hash of the sizes that random places were drawn for */
    dls_box needed;             /* of the input */
} dls_trace;

bool dls_trace_draw(const dls_chain *chain, uint32_t axes, const int64_t *input_size, uint64_t key,
                    dls_scratch *scratch, dls_trace *trace) DLS_CHECKED;

/* The largest power of two up to `limit` that the input may be reduced by without visible loss. */
int dls_trace_most_reduction(const dls_trace *trace, int limit);

/* Sets `needed`, for an input that is reduced `reduction` times. */
void dls_trace_need(dls_trace *trace, int reduction);

/* Takes a picture of what is needed through all steps but a last one that can write. */
bool dls_trace_run(const dls_trace *trace, dls_op_context context,
                   dls_picture *picture) DLS_CHECKED;

/* Writes the picture, through that last step if there is one. */
bool dls_chain_write(const dls_chain *chain, dls_op_context context, const dls_picture *picture,
                     uint8_t *out) DLS_CHECKED;

/* How many of the steps are not done by dls_chain_write. */
static inline size_t dls_chain_steps_before_writing(const dls_chain *chain)
{
    return chain->step_count - (chain->step_count && chain->steps[chain->step_count - 1].op->write);
}

#endif
