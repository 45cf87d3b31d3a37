#include "ops/place.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"

enum {
    AREA_ATTEMPTS = 10
};

static dls_span centre_span(int64_t size, int64_t crop)
{
    int64_t spare = size - crop;
    /* torchvision rounds half of the spare pixels to even, but half of the padding down. */
    return (dls_span){spare / 2 + (spare > 0 && spare % 4 == 3), crop};
}

static bool place_random(const dls_step *step, const int64_t *size, uint64_t key, dls_box *box)
{
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t before = step->padding[axis][0];
        int64_t spare = before + size[axis] + step->padding[axis][1] - step->size[axis];
        if (spare < 0 && !step->pad_if_needed)
            return dls_fail(DLS_VALUE,
                            "RandomCrop cannot take %" PRId64 " x %" PRId64 " from %" PRId64
                            " x %" PRId64 "; pass pad_if_needed=True, or Resize first",
                            step->size[DLS_Y], step->size[DLS_X], size[DLS_Y], size[DLS_X]);
        if (spare < 0) { /* both sides get what is missing */
            spare = -spare;
            before += spare;
        }
        int64_t start = (int64_t)dls_random_below(dls_random_mix(key, axis), spare + 1);
        box->along[axis] = (dls_span){start - before, step->size[axis]};
    }
    return true;
}

static double uniform(uint64_t bits, double low, double high)
{
    return low + dls_random_unit(bits) * (high - low);
}

static dls_box place_area(const dls_step *step, const int64_t *size, uint64_t key)
{
    double height = (double)size[DLS_Y], width = (double)size[DLS_X];
    double narrowest = log(step->ratio[0]), widest = log(step->ratio[1]);
    dls_box box;
    for (int attempt = 0; attempt < AREA_ATTEMPTS; attempt++) {
        uint64_t bits = dls_random_mix(key, attempt);
        double share = uniform(dls_random_mix(bits, 2), step->area[0], step->area[1]);
        double ratio = exp(uniform(dls_random_mix(bits, 3), narrowest, widest));
        double area = height * width * share;
        double crop[] = {rint(sqrt(area / ratio)), rint(sqrt(area * ratio))};
        if (!(crop[DLS_Y] > 0 && crop[DLS_Y] <= height && crop[DLS_X] > 0 && crop[DLS_X] <= width))
            continue;
        for (int axis = 0; axis < DLS_AXES; axis++) {
            int64_t side = (int64_t)crop[axis];
            uint64_t start = dls_random_below(dls_random_mix(bits, axis), size[axis] - side + 1);
            box.along[axis] = (dls_span){(int64_t)start, side};
        }
        return box;
    }
    /* The largest central crop with an allowed ratio. */
    double crop[] = {fmin(height, rint(width / step->ratio[0])),
                     fmin(width, rint(height * step->ratio[1]))};
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t side = dls_clamp((int64_t)crop[axis], 1, size[axis]);
        box.along[axis] = (dls_span){(size[axis] - side) / 2, side};
    }
    return box;
}

static dls_box place_resize(const dls_step *step, const int64_t *size)
{
    if (step->size[DLS_X])
        return (dls_box){{{0, step->size[DLS_Y]}, {0, step->size[DLS_X]}}};
    int narrow = size[DLS_X] <= size[DLS_Y] ? DLS_X : DLS_Y;
    int64_t shorter = step->size[DLS_Y], longer = shorter * size[!narrow] / size[narrow];
    if (step->longest && longer > step->longest) {
        shorter = dls_clamp(step->longest * shorter / longer, 1, shorter);
        longer = step->longest;
    }
    dls_box box = {0};
    box.along[narrow].size = shorter;
    box.along[!narrow].size = longer;
    return box;
}

bool dls_step_place(const dls_step *step, const int64_t *size, uint64_t key, dls_box *box)
{
    *box = (dls_box){{{0, size[DLS_Y]}, {0, size[DLS_X]}}};
    if (step->kind == DLS_STEP_FLIP || step->kind == DLS_STEP_CONVERT)
        return true;
    if (size[DLS_Y] == 0 || size[DLS_X] == 0)
        return dls_fail(DLS_VALUE, "an empty array cannot be cropped or resized");
    if (step->kind == DLS_STEP_RANDOM_CROP)
        return place_random(step, size, key, box);
    if (step->kind == DLS_STEP_AREA_CROP)
        *box = place_area(step, size, key);
    else if (step->kind == DLS_STEP_RESIZE)
        *box = place_resize(step, size);
    else
        for (int axis = 0; axis < DLS_AXES; axis++)
            box->along[axis] = centre_span(size[axis], step->size[axis]);
    return true;
}
