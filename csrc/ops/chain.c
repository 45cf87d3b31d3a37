#include "ops/chain.h"

#include "base/random.h"

bool dls_geometry_has_pixels(const dls_geometry *geometry)
{
    for (uint32_t axis = 0; axis < geometry->axes; axis++)
        if (geometry->input_size[axis] == 0)
            return dls_fail(DLS_VALUE, "an empty array cannot be cropped or resized");
    return true;
}

bool dls_trace_draw(const dls_chain *chain, uint32_t axes, const int64_t *input_size, uint64_t key,
                    dls_scratch *scratch, dls_trace *trace)
{
    dls_geometry *geometry = dls_scratch_take(scratch, chain->step_count * sizeof *geometry);
    if (!geometry)
        return false;
    *trace = (dls_trace){chain, geometry, .axes = axes};
    for (uint32_t axis = 0; axis < axes; axis++)
        trace->size[axis] = input_size[axis];
    for (size_t i = 0; i < chain->step_count; i++, geometry++) {
        dls_step step = chain->steps[i];
        geometry->axes = axes;
        geometry->reduction = 1;
        for (uint32_t axis = 0; axis < DLS_MAX_AXES; axis++) {
            geometry->input_size[axis] = trace->size[axis];
            geometry->output.along[axis] = (dls_span){0, trace->size[axis]};
            geometry->origin[axis] = 0;
            if (step.op->draws_a_place)
                trace->signature = dls_random_mix(trace->signature, trace->size[axis]);
        }
        if (step.op->draw &&
            !step.op->draw(step.parameters, dls_random_mix(key, step.draw), geometry))
            return false;
        for (uint32_t axis = 0; axis < DLS_MAX_AXES; axis++)
            trace->size[axis] = geometry->output.along[axis].size;
    }
    return true;
}

/* The first step that is not a crop inside its input. */
static size_t skip_plain_crops(const dls_trace *trace)
{
    size_t i = 0;
    while (i < trace->chain->step_count && trace->chain->steps[i].op->is_crop &&
           dls_box_is_inside(&trace->geometries[i].output, trace->geometries[i].input_size,
                             trace->axes))
        i++;
    return i;
}

int dls_trace_most_reduction(const dls_trace *trace, int limit)
{
    size_t i = skip_plain_crops(trace);
    const dls_step *step = i < trace->chain->step_count ? &trace->chain->steps[i] : NULL;
    if (!step || !step->op->most_reduction)
        return 1;
    return step->op->most_reduction(step->parameters, &trace->geometries[i], limit);
}

void dls_trace_need(dls_trace *trace, int reduction)
{
    dls_geometry *geometries = trace->geometries;
    if (reduction > 1) {
        trace->first = skip_plain_crops(trace);
        geometries[trace->first].reduction = reduction;
    }
    for (uint32_t axis = 0; axis < DLS_MAX_AXES; axis++) {
        trace->needed.along[axis] = (dls_span){0, trace->size[axis]};
        for (size_t crop = 0; crop < trace->first; crop++)
            geometries[trace->first].origin[axis] += geometries[crop].output.along[axis].start;
    }
    for (size_t i = trace->chain->step_count; i-- > trace->first;) {
        dls_step step = trace->chain->steps[i];
        geometries[i].wanted = trace->needed;
        if (step.op->need)
            step.op->need(step.parameters, &geometries[i], &trace->needed);
    }
}

bool dls_trace_run(const dls_trace *trace, dls_op_context context, dls_picture *picture)
{
    for (size_t i = trace->first; i < dls_chain_steps_before_writing(trace->chain); i++) {
        dls_step step = trace->chain->steps[i];
        if (!step.op->run(step.parameters, &trace->geometries[i], context, picture))
            return false;
    }
    return true;
}

bool dls_chain_write(const dls_chain *chain, dls_op_context context, const dls_picture *picture,
                     uint8_t *out)
{
    size_t last = dls_chain_steps_before_writing(chain);
    if (last < chain->step_count)
        return chain->steps[last].op->write(chain->steps[last].parameters, context, picture,
                                            chain->planar, out);
    dls_picture_write(picture, context.kernels, chain->planar, out);
    return true;
}
