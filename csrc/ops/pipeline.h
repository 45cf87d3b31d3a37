/* A pipeline applies one list of ops to one sample at a time. It is immutable, so any number of
 * threads may run it at once. */
#ifndef DLS_PIPELINE_H
#define DLS_PIPELINE_H

#include "base/scratch.h"

enum {
    DLS_OPS_MAX_DIMS = 8
};

typedef struct dls_pipeline dls_pipeline;

/* One field of one record: an array of the dtype that the pipeline was made for, or an image. */
typedef struct dls_op_input {
    bool is_image;
    uint32_t ndim;
    const uint64_t *shape;
    /* The image file or the C-ordered array; nothing past `size` may be read. NULL for an array
     * that is better read in part, through `read_box`. */
    const uint8_t *data;
    uint64_t size;
    /* Copies count[d] items from start[d] on, along every axis d, to `out` in C order. */
    bool (*read_box)(const struct dls_op_input *input, const uint64_t *start, const uint64_t *count,
                     void *out);
    void *context;
} dls_op_input;

/* Where the output's shape is the same for all samples, the caller points `data` at the sample's
 * row of the batch. Otherwise it passes NULL, and gets dls_alloc'd memory and its shape. */
typedef struct {
    uint8_t *data;
    uint32_t ndim;
    uint64_t shape[DLS_OPS_MAX_DIMS];
} dls_op_output;

typedef struct {
    dls_scratch scratch; /* the caller resets it between samples */
    uint64_t decode_ns;  /* grows by the time spent decoding images */
} dls_op_workspace;

typedef enum {
    DLS_OPS_DONE,
    DLS_OPS_FAILED,       /* the error is set; the caller adds the record */
    DLS_OPS_NEEDS_PILLOW, /* an image of a kind that only Pillow decodes */
} dls_ops_result;

/* Takes an input for each field, and fills an output for each view of each field, field by field.
 * `key` decides all random draws. Unless the result is DLS_OPS_DONE, nothing stays allocated. */
dls_ops_result dls_pipeline_run(const dls_pipeline *pipeline, const dls_op_input *inputs,
                                uint64_t key, dls_op_workspace *workspace,
                                dls_op_output *outputs) DLS_CHECKED;

#endif
