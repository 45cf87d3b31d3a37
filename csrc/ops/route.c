#include "ops/route.h"

#include <inttypes.h>

#include "base/random.h"
#include "media/jpeg.h"
#include "ops/place.h"

/* A reduced decode averages squares of pixels, which aliases, and those at a crop's edge reach over
 * it. Neither shows if the resize has this much left to do, on at least this many pixels. */
enum {
    REDUCTION_LEFT = 2,
    SMALLEST_REDUCED_SIDE = 128
};

struct dls_leg {
    int64_t input_size[DLS_AXES];
    dls_box placed; /* see dls_step_place */
    bool flips;
    dls_box wanted; /* of a crop: the part that is needed, in its input's coordinates */
    dls_resize_axis axes[DLS_AXES];
};

static bool is_crop(const dls_step *step)
{
    return step->kind <= DLS_STEP_AREA_CROP;
}

static bool is_inside(const dls_box *box, const int64_t *size)
{
    return box->along[DLS_Y].start >= 0 && dls_span_end(box->along[DLS_Y]) <= size[DLS_Y] &&
           box->along[DLS_X].start >= 0 && dls_span_end(box->along[DLS_X]) <= size[DLS_X];
}

bool dls_route_draw(const dls_chain *chain, const int64_t *input_size, uint64_t key,
                    dls_scratch *scratch, dls_route *route)
{
    dls_leg *legs = dls_scratch_take(scratch, chain->step_count * sizeof *legs);
    if (!legs)
        return false;
    *route = (dls_route){chain, legs, .size = {input_size[DLS_Y], input_size[DLS_X]}};
    for (size_t i = 0; i < chain->step_count; i++) {
        const dls_step *step = &chain->steps[i];
        uint64_t bits = dls_random_mix(key, step->draw);
        if (!dls_step_place(step, route->size, bits, &legs[i].placed))
            return false;
        legs[i].flips = step->kind == DLS_STEP_FLIP && dls_random_unit(bits) < step->chance;
        for (int axis = 0; axis < DLS_AXES; axis++) {
            if (step->kind == DLS_STEP_RANDOM_CROP || step->kind == DLS_STEP_AREA_CROP)
                route->signature = dls_random_mix(route->signature, route->size[axis]);
            legs[i].input_size[axis] = route->size[axis];
            route->size[axis] = legs[i].placed.along[axis].size;
        }
    }
    return true;
}

/* The first step that is not a crop inside its input. */
static size_t skip_plain_crops(const dls_route *route)
{
    size_t i = 0;
    while (i < route->chain->step_count && is_crop(&route->chain->steps[i]) &&
           is_inside(&route->legs[i].placed, route->legs[i].input_size))
        i++;
    return i;
}

int dls_route_most_reduction(const dls_route *route, int limit)
{
    size_t i = skip_plain_crops(route);
    if (i == route->chain->step_count || route->chain->steps[i].kind != DLS_STEP_RESIZE ||
        route->chain->steps[i].filter == DLS_FILTER_NEAREST)
        return 1;
    const dls_leg *leg = &route->legs[i];
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t least =
            (int64_t)dls_max(REDUCTION_LEFT * leg->placed.along[axis].size, SMALLEST_REDUCED_SIDE);
        while (limit > 1 && limit * least > leg->input_size[axis])
            limit /= 2;
    }
    return limit;
}

/* Turns a span of step i's output into the span of its input that it is made from. */
static dls_span trace_step(const dls_route *route, size_t i, int axis, int reduction, dls_span span)
{
    const dls_step *step = &route->chain->steps[i];
    dls_leg *leg = &route->legs[i];
    int64_t size = leg->input_size[axis];
    if (is_crop(step)) {
        span.start += leg->placed.along[axis].start;
        leg->wanted.along[axis] = span;
        return dls_border_reach(step->border.mode, size, span);
    }
    if (step->kind == DLS_STEP_RESIZE) {
        int64_t origin = 0;
        for (size_t crop = 0; i == route->first && crop < i; crop++)
            origin += route->legs[crop].placed.along[axis].start;
        double divisor = i == route->first ? reduction : 1;
        leg->axes[axis] = (dls_resize_axis){(double)origin / divisor, (double)size / divisor,
                                            leg->placed.along[axis].size, span};
        return dls_resize_reach(step->filter, &leg->axes[axis]);
    }
    if (leg->flips && step->axis == axis)
        span.start = size - dls_span_end(span);
    return span;
}

void dls_route_trace(dls_route *route, int reduction)
{
    route->first = reduction > 1 ? skip_plain_crops(route) : 0;
    for (int axis = 0; axis < DLS_AXES; axis++) {
        dls_span span = {0, route->size[axis]};
        for (size_t i = route->chain->step_count; i-- > route->first;)
            span = trace_step(route, i, axis, reduction, span);
        route->needed.along[axis] = span;
    }
}

bool dls_route_check(const dls_route *route)
{
    for (size_t i = route->first; i < route->chain->step_count; i++) {
        if (route->chain->steps[i].kind != DLS_STEP_RESIZE)
            continue;
        const dls_resize_axis *axes = route->legs[i].axes;
        int64_t height = axes[DLS_Y].wanted.size, width = axes[DLS_X].wanted.size;
        if (height > DLS_PIXEL_LIMIT / width)
            return dls_fail(DLS_VALUE,
                            "resizing to %" PRId64 " x %" PRId64 " is over the limit of %d pixels",
                            height, width, DLS_PIXEL_LIMIT);
    }
    return true;
}

static bool follow_step(const dls_step *step, const dls_leg *leg, const dls_kernels *kernels,
                        dls_scratch *scratch, dls_picture *picture)
{
    if (step->kind == DLS_STEP_RESIZE)
        return dls_resize_picture(picture, step->conversion.from, step->filter, leg->axes, kernels,
                                  scratch);
    if (step->kind == DLS_STEP_CONVERT)
        return dls_convert_into_scratch(picture, &step->conversion, kernels, scratch);
    if (is_crop(step)) { /* tracing has already cut off what is not wanted */
        if (is_inside(&leg->wanted, leg->input_size))
            return true;
        return (!picture->mirrored || dls_picture_pack(picture, kernels, scratch)) &&
               dls_picture_pad(picture, &step->border, leg->input_size, &leg->wanted, scratch);
    }
    if (leg->flips && step->axis == DLS_X) {
        picture->mirrored = !picture->mirrored;
    } else if (leg->flips && picture->height > 0) {
        picture->data += (picture->height - 1) * picture->stride;
        picture->stride = -picture->stride;
    }
    return true;
}

bool dls_route_follow(const dls_route *route, const dls_kernels *kernels, dls_picture *picture,
                      dls_scratch *scratch, uint8_t *out)
{
    const dls_chain *chain = route->chain;
    for (size_t i = route->first; i < chain->step_count; i++) {
        const dls_step *step = &chain->steps[i];
        if (step->kind == DLS_STEP_CONVERT && i + 1 == chain->step_count)
            return dls_convert_picture(&step->conversion, kernels, picture, chain->planar, scratch,
                                       out);
        if (!follow_step(step, &route->legs[i], kernels, scratch, picture))
            return false;
    }
    dls_picture_write(picture, kernels, chain->planar, out);
    return true;
}
