/* Copying a box between two C-ordered arrays, as runs of bytes that are contiguous in both. */
#ifndef DLS_BOX_H
#define DLS_BOX_H

#include "base/sys.h"
#include "format/format.h"

/* Where the box lies in one of the arrays. A NULL start is the origin. */
typedef struct {
    const uint64_t *shape, *start;
} dls_corner;

typedef struct {
    uint64_t from, to, size; /* the current run, in bytes */
    uint32_t outer_axes;
    struct {
        uint64_t at, count, from_step, to_step;
    } axes[DLS_MAX_DIMS];
} dls_runs;

/* Gives the first run of a box that is not empty. */
void dls_runs_begin(uint32_t ndim, uint64_t item_size, const uint64_t *count, dls_corner from,
                    dls_corner to, dls_runs *runs);

/* Moves to the next run; false after the last. */
static inline bool dls_runs_next(dls_runs *runs)
{
    for (uint32_t axis = runs->outer_axes; axis-- > 0;) {
        runs->from += runs->axes[axis].from_step;
        runs->to += runs->axes[axis].to_step;
        if (++runs->axes[axis].at < runs->axes[axis].count)
            return true;
        runs->from -= runs->axes[axis].at * runs->axes[axis].from_step;
        runs->to -= runs->axes[axis].at * runs->axes[axis].to_step;
        runs->axes[axis].at = 0;
    }
    return false;
}

/* Copies the current run and all after it. */
void dls_runs_copy(dls_runs *runs, const uint8_t *from, uint8_t *to);

#endif
