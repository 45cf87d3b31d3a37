/* _core.Gather, as the tasks that run it see it. */
#ifndef DLS_PY_GATHER_H
#define DLS_PY_GATHER_H

#include "python/objects.h"

#include "batch/gather.h"

typedef struct {
    PyArray_Descr *dtype;
    uint32_t ndim;
    uint64_t shape[DLS_MAX_DIMS + 1]; /* of a batch, whose length is left open */
} py_output;

typedef struct {
    PyObject_HEAD
    dls_plan plan;
    PyObject *arguments; /* keeps the arena, the pipelines and the dtypes alive */
    dls_finder finder;
    dls_buffer copied_fields, stages, inputs, row_sizes, outputs;
} py_gather;

#endif
