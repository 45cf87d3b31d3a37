#include "ops/pipeline.h"

#include <inttypes.h>

#include "media/jpeg.h"
#include "ops/route.h"

/* One field of the sample. Arrays that are not HW or HWC count as a single row of pixels. */
typedef struct {
    const dls_op_input *input;
    dls_jpeg *jpeg;
    dls_picture whole; /* its data is NULL where the pixels have yet to be read or decoded */
} source;

static bool is_picture(const dls_op_input *input)
{
    return input->ndim == 2 || input->ndim == 3;
}

static bool open_array(const dls_op_field *field, const dls_op_input *input, dls_picture *whole)
{
    if (input->ndim > DLS_OPS_MAX_DIMS || (field->spatial && !is_picture(input)))
        return dls_fail(DLS_VALUE, "the ops do not fit an array of %u axes", input->ndim);
    int64_t items = 1;
    for (uint32_t d = 0; d < input->ndim; d++)
        items *= (int64_t)input->shape[d];
    int64_t height = 1, width = items, channels = 1;
    if (is_picture(input)) {
        height = (int64_t)input->shape[0];
        width = (int64_t)input->shape[1];
        channels = input->ndim == 3 ? (int64_t)input->shape[2] : 1;
    }
    if ((field->channels && channels != field->channels) || (field->spatial && channels == 0) ||
        (input->data && input->size != (uint64_t)(items * field->item_size)))
        return dls_fail(DLS_VALUE, "the array is not of the kind that the ops were made for");
    *whole =
        (dls_picture){input->data, height,           width,
                      channels,    field->item_size, .stride = width * channels * field->item_size};
    return true;
}

static dls_ops_result open_source(const dls_op_field *field, const dls_op_input *input,
                                  dls_op_workspace *workspace, source *source)
{
    source->input = input;
    source->jpeg = NULL;
    if (!input->is_image)
        return open_array(field, input, &source->whole) ? DLS_OPS_DONE : DLS_OPS_FAILED;
    if (field->jpeg_channels && !dls_jpeg_open(input->data, input->size, field->jpeg_channels,
                                               &workspace->scratch, &source->jpeg))
        return DLS_OPS_FAILED;
    if (!source->jpeg)
        return DLS_OPS_NEEDS_PILLOW;
    int64_t size[DLS_AXES];
    dls_jpeg_size(source->jpeg, size);
    source->whole =
        (dls_picture){NULL, size[DLS_Y], size[DLS_X], field->jpeg_channels, .item_size = 1};
    return DLS_OPS_DONE;
}

static bool read_patch(const source *source, const dls_box *box, dls_scratch *scratch,
                       dls_picture *picture)
{
    const dls_op_input *input = source->input;
    uint64_t start[DLS_OPS_MAX_DIMS] = {0}, count[DLS_OPS_MAX_DIMS];
    for (uint32_t d = 0; d < input->ndim; d++) {
        bool cut = is_picture(input) && d < DLS_AXES;
        start[d] = cut ? box->along[d].start : 0;
        count[d] = cut ? (uint64_t)box->along[d].size : input->shape[d];
    }
    uint8_t *out =
        dls_picture_renew(picture, box->along[DLS_Y].size, box->along[DLS_X].size, scratch);
    return out && input->read_box(input, start, count, out);
}

/* Decodes once what any of the views needs, and makes their needs relative to that. */
static bool decode(const dls_pipeline *pipeline, source *source, dls_route *routes,
                   dls_op_workspace *workspace)
{
    size_t views = pipeline->view_count;
    int reduction = DLS_JPEG_MOST_REDUCTION;
    for (size_t v = 0; v < views; v++)
        reduction = dls_route_most_reduction(&routes[v], reduction);
    for (size_t v = 0; v < views; v++)
        dls_route_trace(&routes[v], reduction);
    dls_box all;
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t start = INT64_MAX, end = 0;
        for (size_t v = 0; v < views; v++) {
            start = (int64_t)dls_min(start, routes[v].needed.along[axis].start);
            end = (int64_t)dls_max(end, dls_span_end(routes[v].needed.along[axis]));
        }
        for (size_t v = 0; v < views; v++)
            routes[v].needed.along[axis].start -= start;
        all.along[axis] = (dls_span){start, end - start};
    }
    uint64_t began = dls_now();
    bool ok = dls_jpeg_decode(source->jpeg, pipeline->kernels != &dls_kernels_portable, reduction,
                              &all, &workspace->scratch, &source->whole);
    workspace->decode_ns += dls_now() - began;
    return ok;
}

/* Sets the output's shape, and returns the memory to write it to. */
static uint8_t *prepare_output(const dls_chain *chain, const source *source, const int64_t *size,
                               dls_op_output *output)
{
    const dls_op_input *input = source->input;
    uint64_t channels = source->whole.channels, bytes;
    if (input->is_image || is_picture(input)) {
        bool has_channels = input->is_image ? channels > 1 : input->ndim == 3;
        output->ndim = has_channels || chain->planar ? 3 : 2;
        output->shape[chain->planar ? 0 : 2] = channels;
        output->shape[chain->planar + DLS_Y] = size[DLS_Y];
        output->shape[chain->planar + DLS_X] = size[DLS_X];
    } else {
        output->ndim = input->ndim;
        for (uint32_t d = 0; d < input->ndim; d++)
            output->shape[d] = input->shape[d];
    }
    if (__builtin_mul_overflow(size[DLS_Y], size[DLS_X], &bytes) ||
        __builtin_mul_overflow(bytes, channels * chain->item_size, &bytes)) {
        dls_error_set(DLS_NO_MEMORY, "out of memory");
        return NULL;
    }
    if (!output->data)
        return output->data = dls_alloc(bytes);
    if (bytes == chain->row_size)
        return output->data;
    dls_error_set(DLS_VALUE, "the array is not of the shape that the ops were made for");
    return NULL;
}

static bool run_field(const dls_pipeline *pipeline, source *source, dls_route *routes,
                      dls_op_workspace *workspace, dls_op_output *outputs)
{
    if (source->jpeg && !decode(pipeline, source, routes, workspace))
        return false;
    for (size_t v = 0; v < pipeline->view_count; v++) {
        dls_route *route = &routes[v];
        if (!source->jpeg)
            dls_route_trace(route, 1);
        if (!dls_route_check(route))
            return false;
        dls_picture picture = source->whole;
        if (picture.data)
            dls_picture_narrow(&picture, &route->needed);
        else if (!read_patch(source, &route->needed, &workspace->scratch, &picture))
            return false;
        uint8_t *out = prepare_output(route->chain, source, route->size, &outputs[v]);
        if (!out || !dls_route_follow(route, pipeline->kernels, &picture, &workspace->scratch, out))
            return false;
    }
    return true;
}

static bool draw_routes(const dls_pipeline *pipeline, const source *sources, uint64_t key,
                        dls_scratch *scratch, dls_route *routes)
{
    for (size_t f = 0, i = 0; f < pipeline->field_count; f++) {
        int64_t size[] = {sources[f].whole.height, sources[f].whole.width};
        for (size_t v = 0; v < pipeline->view_count; v++, i++) {
            if (!dls_route_draw(&pipeline->chains[i], size, key, scratch, &routes[i]))
                return false;
            if (routes[i].signature != routes[v].signature)
                return dls_fail(DLS_VALUE,
                                "fields that share a random crop must be of one size, not %" PRId64
                                " x %" PRId64 " and %" PRId64 " x %" PRId64,
                                sources[0].whole.height, sources[0].whole.width, size[DLS_Y],
                                size[DLS_X]);
        }
    }
    return true;
}

static bool run_fields(const dls_pipeline *pipeline, source *sources, uint64_t key,
                       dls_op_workspace *workspace, dls_op_output *outputs)
{
    size_t views = pipeline->view_count, count = pipeline->field_count * views;
    dls_route *routes = dls_scratch_take(&workspace->scratch, count * (sizeof *routes + 1));
    if (!routes)
        return false;
    bool *is_ours = (bool *)(routes + count);
    for (size_t i = 0; i < count; i++)
        is_ours[i] = !outputs[i].data;

    bool ok = draw_routes(pipeline, sources, key, &workspace->scratch, routes);
    for (size_t f = 0; ok && f < pipeline->field_count; f++)
        ok = run_field(pipeline, &sources[f], routes + f * views, workspace, outputs + f * views);
    for (size_t i = 0; !ok && i < count; i++) {
        if (is_ours[i]) {
            dls_free(outputs[i].data);
            outputs[i].data = NULL;
        }
    }
    return ok;
}

/* A small array that is only converted takes less time than planning its route would. */
static bool only_converts(const dls_pipeline *pipeline, const dls_op_input *input,
                          const dls_op_output *output)
{
    return pipeline->field_count == 1 && pipeline->view_count == 1 && !input->is_image &&
           input->data && output->data && pipeline->chains->step_count == 1 &&
           pipeline->chains->steps->kind == DLS_STEP_CONVERT;
}

static bool convert(const dls_pipeline *pipeline, const dls_op_input *input, dls_scratch *scratch,
                    dls_op_output *output)
{
    const dls_chain *chain = pipeline->chains;
    source source;
    source.input = input;
    return open_array(pipeline->fields, input, &source.whole) &&
           prepare_output(chain, &source, (int64_t[]){source.whole.height, source.whole.width},
                          output) &&
           dls_convert_picture(&chain->steps->conversion, pipeline->kernels, &source.whole,
                               chain->planar, scratch, output->data);
}

dls_ops_result dls_pipeline_run(const dls_pipeline *pipeline, const dls_op_input *inputs,
                                uint64_t key, dls_op_workspace *workspace, dls_op_output *outputs)
{
    if (only_converts(pipeline, inputs, outputs))
        return convert(pipeline, inputs, &workspace->scratch, outputs) ? DLS_OPS_DONE
                                                                       : DLS_OPS_FAILED;
    source *sources =
        dls_scratch_take(&workspace->scratch, pipeline->field_count * sizeof *sources);
    if (!sources)
        return DLS_OPS_FAILED;
    dls_ops_result result = DLS_OPS_DONE;
    size_t opened = 0;
    for (; result == DLS_OPS_DONE && opened < pipeline->field_count; opened++)
        result =
            open_source(&pipeline->fields[opened], &inputs[opened], workspace, &sources[opened]);
    if (result == DLS_OPS_DONE && !run_fields(pipeline, sources, key, workspace, outputs))
        result = DLS_OPS_FAILED;
    while (opened > 0)
        dls_jpeg_close(sources[--opened].jpeg);
    return result;
}
