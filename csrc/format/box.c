#include "format/box.h"

#include <string.h>

void dls_runs_begin(uint32_t ndim, uint64_t item_size, const uint64_t *count, dls_corner from,
                    dls_corner to, dls_runs *runs)
{
    uint64_t from_step = item_size, to_step = item_size;
    runs->from = runs->to = 0;
    runs->size = item_size;
    runs->outer_axes = ndim;
    for (uint32_t axis = ndim; axis-- > 0;) {
        if (runs->size == from_step && runs->size == to_step && runs->outer_axes == axis + 1) {
            runs->size *= count[axis];
            runs->outer_axes = axis;
        }
        runs->axes[axis].at = 0;
        runs->axes[axis].count = count[axis];
        runs->axes[axis].from_step = from_step;
        runs->axes[axis].to_step = to_step;
        runs->from += from.start ? from.start[axis] * from_step : 0;
        runs->to += to.start ? to.start[axis] * to_step : 0;
        from_step *= from.shape[axis];
        to_step *= to.shape[axis];
    }
}

void dls_runs_copy(dls_runs *runs, const uint8_t *from, uint8_t *to)
{
    do
        memcpy(to + runs->to, from + runs->from, runs->size);
    while (dls_runs_next(runs));
}
