/* One thread's share of a task: reading records, and writing their outputs. */
#ifndef DLS_GATHERER_H
#define DLS_GATHERER_H

#include "batch/task.h"

enum {
    DLS_LARGEST_READ_WHOLE = 256 << 10 /* ops read a larger array in part */
};

typedef struct dls_gatherer dls_gatherer;

/* It lives in `memory`. With `is_on_pool`, another thread will use the batches. */
dls_gatherer *dls_gatherer_new(dls_task *task, bool is_on_pool, dls_op_workspace *workspace,
                               dls_scratch *memory) DLS_CHECKED;

/* Gathers the task's samples from `first` up to `end`. A failure names its record. */
bool dls_gatherer_run(dls_gatherer *gatherer, uint64_t first, uint64_t end) DLS_CHECKED;

#endif
