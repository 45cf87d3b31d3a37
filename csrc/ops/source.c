#include "ops/source.h"

static void describe_array(dls_source *source)
{
    const dls_op_field *field = source->field;
    const dls_op_input *input = &source->input;
    bool is_plain = field->role == DLS_PIXELS && (input->ndim == 2 || input->ndim == 3);
    source->leading = field->leading;
    source->spatial = field->spatial ? field->spatial : is_plain ? DLS_AXES : 0;
    for (int axis = 0; axis < DLS_MAX_AXES; axis++) {
        int own = dls_source_axis(source, axis);
        source->size[axis] = own < 0 ? 1 : (int64_t)input->shape[own];
    }
    for (uint32_t axis = 0; !source->spatial && axis < input->ndim; axis++)
        source->size[DLS_X] *= (int64_t)input->shape[axis];
    bool has_channels = source->spatial && source->leading + source->spatial < input->ndim;
    source->whole = (dls_picture){input->data, source->size[DLS_Y], source->size[DLS_X],
                                  has_channels ? (int64_t)input->shape[input->ndim - 1] : 1,
                                  .item_size = (int64_t)field->item_size};
    source->whole.stride = source->whole.width * dls_picture_pixel_size(&source->whole);
}

/* People store "no objects" in any shape and dtype. */
static void describe_no_rows(dls_source *source)
{
    const dls_op_field *field = source->field;
    for (uint32_t axis = 0; axis < field->ndim; axis++) {
        uint64_t given = source->input.ndim == field->ndim ? source->input.shape[axis] : 0;
        source->own_shape[axis] = field->shape[axis] < 0 ? given : (uint64_t)field->shape[axis];
    }
    source->own_shape[0] = 0;
    source->input =
        (dls_op_input){false, field->ndim, source->own_shape, .data = (const uint8_t *)""};
}

dls_ops_result dls_source_open(const dls_op_field *field, const dls_op_input *input,
                               dls_scratch *scratch, dls_source *source)
{
    source->field = field;
    source->input = *input;
    source->image = (dls_image){0};
    if (!input->is_image) {
        if (field->has_rows && input->size == 0)
            describe_no_rows(source);
        describe_array(source);
        return DLS_OPS_DONE;
    }
    dls_bytes file = {input->data, input->size};
    if (!dls_image_open(file, field->image_mode, scratch, &source->image))
        return DLS_OPS_FAILED;
    source->orientation = (dls_orientation){0};
    if (!source->image.decoder ||
        (field->turns_upright && !dls_exif_orientation(file, &source->orientation)))
        return DLS_OPS_NEEDS_PILLOW;
    const int64_t *size = source->image.size;
    bool swaps = source->orientation.transposes;
    source->whole = dls_mode_picture(field->image_mode, size[DLS_Y ^ swaps], size[DLS_X ^ swaps]);
    const dls_picture *whole = &source->whole;
    memcpy(source->own_shape, (int64_t[]){whole->height, whole->width, whole->channels},
           3 * sizeof(int64_t));
    source->input.ndim = whole->channels == 1 ? 2 : 3;
    source->input.shape = source->own_shape;
    source->input.data = NULL;
    dls_picture described = *whole;
    describe_array(source);
    source->whole = described;
    return DLS_OPS_DONE;
}

/* `box` is in the upright image, which is `size` pixels large once it is reduced. */
static bool decode_upright(const dls_kernels *kernels, dls_source *source, int reduction,
                           const int64_t *size, const dls_box *box, dls_scratch *scratch)
{
    dls_orientation turn = source->orientation;
    dls_box stored = {0};
    for (int axis = 0; axis < DLS_AXES; axis++) {
        dls_span span = box->along[axis];
        span.start = turn.flips[axis] ? size[axis] - dls_span_end(span) : span.start;
        stored.along[axis ^ turn.transposes] = span;
    }
    if (!source->image.decoder->decode(&source->image, kernels == &dls_kernels_portable, reduction,
                                       &stored, scratch, &source->whole) ||
        (turn.transposes && !dls_picture_transpose(&source->whole, scratch)))
        return false;
    for (int axis = 0; axis < DLS_AXES; axis++)
        if (turn.flips[axis])
            dls_picture_flip(&source->whole, axis);
    return true;
}

bool dls_source_decode(dls_source *source, const dls_kernels *kernels, dls_trace *traces,
                       dls_trace *end, dls_op_workspace *workspace)
{
    int most = source->image.decoder->most_reduction;
    int coarseness = source->image.colour_coarseness > 1 ? source->image.colour_coarseness : 1;
    int reduction = most * coarseness;
    for (dls_trace *trace = traces; trace < end; trace++)
        reduction = dls_trace_most_reduction(trace, reduction);
    reduction = (int)dls_clamp(reduction / coarseness, 1, most);
    /* A reduced image's last pixel may stick out, and a flip puts that one first. */
    int64_t size[DLS_AXES] = {source->whole.height, source->whole.width}, margin[DLS_AXES];
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t rounded = (int64_t)dls_round_up(size[axis], reduction);
        margin[axis] = source->orientation.flips[axis] ? rounded - size[axis] : 0;
        size[axis] = rounded / reduction;
    }
    for (dls_trace *trace = traces; trace < end; trace++)
        dls_trace_need(trace, reduction, margin);
    dls_box all;
    for (int axis = 0; axis < DLS_AXES; axis++) {
        int64_t low = INT64_MAX, high = 0;
        for (dls_trace *trace = traces; trace < end; trace++) {
            low = (int64_t)dls_min(low, trace->needed.along[axis].start);
            high = (int64_t)dls_max(high, dls_span_end(trace->needed.along[axis]));
        }
        for (dls_trace *trace = traces; trace < end; trace++)
            trace->needed.along[axis].start -= low;
        all.along[axis] = (dls_span){low, high - low};
    }
    uint64_t began = dls_now();
    bool ok = decode_upright(kernels, source, reduction, size, &all, &workspace->scratch);
    workspace->decode_ns += dls_now() - began;
    return ok;
}

bool dls_source_load(dls_source *source, const dls_kernels *kernels, dls_op_workspace *workspace)
{
    static const uint64_t origin[DLS_OPS_MAX_DIMS];
    dls_op_input *input = &source->input;
    if (input->is_image) {
        dls_trace all = {.axes = DLS_AXES, .size = {source->size[DLS_Y], source->size[DLS_X]}};
        if (!dls_source_decode(source, kernels, &all, &all + 1, workspace) ||
            !dls_picture_pack(&source->whole, kernels, &workspace->scratch))
            return false;
        input->is_image = false;
        input->data = source->whole.data;
    } else if (!input->data) {
        uint8_t *items = dls_scratch_take(&workspace->scratch, input->size);
        if (!items || !input->read_box(input, origin, input->shape, items))
            return false;
        input->data = source->whole.data = items;
    }
    return true;
}

bool dls_source_count_rows(const dls_source *source, const dls_trace *trace, uint64_t *kept)
{
    uint64_t rows = *kept = source->input.ndim ? source->input.shape[0] : 0;
    int64_t boxes = trace->scene.objects.box_count;
    if (source->field->has_rows && trace->chain->boxes && rows != (uint64_t)boxes)
        return dls_fail(DLS_VALUE, "a field with a row for each box has %lu rows, for %ld boxes",
                        rows, boxes);
    for (int64_t row = 0; row < boxes; row++)
        *kept -= dls_source_drops(source, trace, row);
    return true;
}

bool dls_output_place(const dls_chain *chain, dls_op_workspace *workspace, dls_array *output)
{
    uint64_t size = dls_array_size(output, chain->item_size);
    if (output->data && size != chain->row_size)
        return dls_fail(DLS_VALUE, "the array is not of the shape that the ops were made for");
    return output->data || (output->data = dls_scratch_take(workspace->results, size));
}
