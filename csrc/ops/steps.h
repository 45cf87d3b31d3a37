/* What a pipeline is made of. dlstore/ops/chain.py lowers the ops to these steps, and checks that
 * they fit their field. */
#ifndef DLS_STEPS_H
#define DLS_STEPS_H

#include "media/resize.h"
#include "ops/pipeline.h"

typedef enum {
    DLS_STEP_CENTER_CROP,
    DLS_STEP_RANDOM_CROP,
    DLS_STEP_AREA_CROP, /* the crop of RandomResizedCrop */
    DLS_STEP_RESIZE,
    DLS_STEP_FLIP,
    DLS_STEP_CONVERT,
} dls_step_kind;

typedef struct {
    dls_step_kind kind;
    bool pad_if_needed;
    uint64_t draw; /* steps with the same number get the same random bits */
    /* Of a crop or resize. A resize whose size[DLS_X] is 0 gives the shorter side size[DLS_Y], but
     * the longer side at most `longest`, unless that is 0. */
    int64_t size[DLS_AXES], longest;
    int64_t padding[DLS_AXES][2];
    dls_border border;
    double area[2], ratio[2]; /* the ranges that an area crop draws from */
    dls_filter filter;
    int axis; /* of a flip */
    double chance;
    dls_conversion conversion; /* `from` is also the type that a resize works on */
} dls_step;

/* The steps that make one output. Pixels stay interleaved until they are written. */
typedef struct {
    const dls_step *steps;
    size_t step_count;
    bool planar;        /* the output is CHW */
    uint64_t item_size; /* of the output */
    uint64_t row_size;  /* the bytes of an output whose shape is fixed */
} dls_chain;

typedef struct {
    int64_t item_size;
    int64_t channels;  /* that an HW or HWC input must have; 0 for any */
    int jpeg_channels; /* 1 or 3; 0 leaves all images to Pillow */
    bool spatial;      /* the ops need an HW or HWC input */
} dls_op_field;

struct dls_pipeline {
    const dls_kernels *kernels;
    size_t field_count, view_count;
    const dls_op_field *fields;
    const dls_chain *chains; /* one for each view of each field, field by field */
};

#endif
