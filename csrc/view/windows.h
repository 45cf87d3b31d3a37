/* Windows over an array field that is joined along its first axis across records. Each window
 * poses as a record that is one array, so whatever reads records reads windows. */
#ifndef DLS_WINDOWS_H
#define DLS_WINDOWS_H

#include "io/ranges.h"
#include "store/finder.h"
#include "view/arena.h"

typedef struct {
    dls_arena *base;
    dls_finder finder; /* its last field is the array */
    uint64_t record_count;
    const int64_t *records; /* which of the base's, in order; NULL for all of them */
    const int64_t *ends;    /* the rows up to the end of each */
    uint64_t stride;
    dls_bytes dtype;
    uint64_t item_size;
    uint32_t ndim;
    const uint64_t *shape; /* of a window; no axis is empty */
} dls_windows_spec;

struct dls_windows {
    dls_windows_spec spec;
    dls_node layout;
    uint64_t row_size;
    dls_scratch memory;
};

/* Takes over the finder, even on failure, and copies the rest. */
dls_arena *dls_windows_open(dls_windows_spec spec) DLS_CHECKED;
void dls_windows_free(dls_windows *windows);

/* Adds the parts of the files that a window is read from. */
bool dls_windows_plan(const dls_windows *windows, uint64_t index, dls_scratch *scratch,
                      dls_ranges *ranges) DLS_CHECKED;

#endif
