/* Ops that put a batch's arrays of different sizes into one buffer: it is sized, then filled. */
#include "base/stream.h"
#include "ops/op.h"

static bool allocate(dls_array *array, uint64_t item_size)
{
    return (array->data = dls_recycled_alloc(dls_array_size(array, item_size))) != NULL;
}

static int64_t *allocate_numbers(dls_column *column, uint64_t count)
{
    column->numbers = (dls_array){.ndim = 1, .shape = {count}};
    return allocate(&column->numbers, sizeof(int64_t)) ? (int64_t *)column->numbers.data : NULL;
}

/* The batch has one more axis than `row`. */
static bool allocate_rows(dls_column *column, const dls_array *row)
{
    column->values = (dls_array){.ndim = row->ndim + 1, .shape = {column->count}};
    memcpy(column->values.shape + 1, row->shape, row->ndim * sizeof *row->shape);
    return allocate(&column->values, column->item_size);
}

/* `picture` is the sample's, or some rows of it. */
static bool write_late(const dls_unwritten *sample, const dls_picture *picture,
                       dls_scratch *scratch, uint8_t *out)
{
    dls_op_context context = {sample->kernels, scratch, NULL, NULL};
    return sample->op->write(sample->parameters, context, picture, sample->planar, out);
}

/* The items of all samples, end to end. */
static bool pack(const void *parameters, dls_column *column)
{
    (void)parameters;
    column->values = (dls_array){.ndim = 1};
    for (uint64_t i = 0; i < column->count; i++)
        column->values.shape[0] += dls_array_size(&column->samples[i], 1);
    if (!allocate(&column->values, column->item_size))
        return false;
    uint8_t *out = column->values.data;
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    for (const dls_array *each = column->samples; each < column->samples + column->count; each++) {
        uint64_t size = dls_array_size(each, column->item_size);
        if (!each->unwritten)
            memcpy(out, each->data, size);
        else if (!write_late(each->unwritten, &each->unwritten->picture, &scratch, out))
            return false;
        dls_scratch_reset(&scratch);
        out += size;
    }
    return true;
}

/* Returns a sample whose shape past the first axis all have. Python has checked that they do. */
static const dls_array *common_shape(const dls_column *column)
{
    const dls_array *first = column->samples;
    bool agree = column->count > 0 && first->ndim > 0;
    for (const dls_array *each = first; agree && each < first + column->count; each++) {
        agree = each->ndim == first->ndim;
        for (uint32_t axis = 1; agree && axis < first->ndim; axis++)
            agree = each->shape[axis] == first->shape[axis];
    }
    if (!agree)
        dls_error_set(DLS_VALUE, "a batch needs arrays in which only the first axis varies");
    return agree ? first : NULL;
}

static bool concatenate(const void *parameters, dls_column *column)
{
    const dls_array *first = common_shape(column);
    int64_t *offsets = first ? allocate_numbers(column, column->count + 1) : NULL;
    if (!offsets || !pack(parameters, column))
        return false;
    offsets[0] = 0;
    for (uint64_t i = 0; i < column->count; i++)
        offsets[i + 1] = offsets[i] + (int64_t)column->samples[i].shape[0];
    column->values.ndim = first->ndim;
    memcpy(column->values.shape, first->shape, sizeof first->shape);
    column->values.shape[0] = (uint64_t)offsets[column->count];
    return true;
}

typedef struct {
    dls_bytes fill; /* one item */
    int64_t on_the_left, multiple, gives_mask;
} padding;

/* A row for each sample, with 1 at its own items and 0 at the padding. */
static bool write_mask(const padding *self, dls_column *column, uint64_t width)
{
    column->numbers = (dls_array){.ndim = 2, .shape = {column->count, width}};
    if (!allocate(&column->numbers, sizeof(int64_t)))
        return false;
    int64_t *out = (int64_t *)column->numbers.data;
    for (uint64_t i = 0; i < column->count; i++) {
        uint64_t length = column->samples[i].shape[0];
        uint64_t first = self->on_the_left ? width - length : 0;
        for (uint64_t at = 0; at < width; at++)
            *out++ = at >= first && at < first + length;
    }
    return true;
}

static bool write_lengths(dls_column *column)
{
    int64_t *lengths = allocate_numbers(column, column->count);
    for (uint64_t i = 0; lengths && i < column->count; i++)
        lengths[i] = (int64_t)column->samples[i].shape[0];
    return lengths != NULL;
}

static bool pad_sequence(const void *parameters, dls_column *column)
{
    const padding *self = parameters;
    const dls_array *first = common_shape(column);
    if (!first)
        return false;
    dls_array row = *first;
    for (uint64_t i = 0; i < column->count; i++)
        row.shape[0] = dls_max(row.shape[0], column->samples[i].shape[0]);
    if (self->multiple > 1)
        row.shape[0] = (row.shape[0] + self->multiple - 1) / self->multiple * self->multiple;
    if (!(self->gives_mask ? write_mask(self, column, row.shape[0]) : write_lengths(column)) ||
        !allocate_rows(column, &row))
        return false;
    uint64_t row_size = dls_array_size(&row, column->item_size);
    for (uint64_t i = 0; i < column->count; i++) {
        uint8_t *out = column->values.data + i * row_size;
        uint64_t size = dls_array_size(&column->samples[i], column->item_size);
        uint64_t gap = row_size - size;
        memcpy(out + (self->on_the_left ? gap : 0), column->samples[i].data, size);
        dls_repeat(self->fill.data, self->fill.size, gap, out + (self->on_the_left ? 0 : size));
    }
    return true;
}

typedef struct {
    dls_bytes fill;      /* one item */
    int64_t first, axes; /* those whose sizes are reported */
    int64_t multiple;
} batch_padding;

/* Returns where the block ends. */
static uint8_t *copy_padded(dls_bytes fill, const dls_array *sample, const dls_array *row,
                            uint32_t axis, const uint8_t **in, uint8_t *out)
{
    uint64_t inner = fill.size;
    bool is_dense = true;
    for (uint32_t later = axis + 1; later < row->ndim; later++) {
        inner *= row->shape[later];
        is_dense &= row->shape[later] == sample->shape[later];
    }
    if (is_dense) {
        out = mempcpy(out, *in, sample->shape[axis] * inner);
        *in += sample->shape[axis] * inner;
    }
    for (uint64_t i = 0; !is_dense && i < sample->shape[axis]; i++)
        out = copy_padded(fill, sample, row, axis + 1, in, out);
    uint64_t gap = (row->shape[axis] - sample->shape[axis]) * inner;
    dls_repeat(fill.data, fill.size, gap, out);
    return out + gap;
}

/* A row at a time, through memory that stays in the cache. `room` has the padded height and width.
 */
static bool write_padded(dls_bytes fill, const dls_unwritten *sample, const uint64_t *room,
                         uint8_t *out)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_picture line = sample->picture;
    uint64_t planes = sample->planar ? line.channels : 1,
             pixel = line.channels / planes * fill.size;
    uint64_t size = line.width * pixel, stride = room[DLS_X] * pixel;
    uint8_t *written = dls_scratch_take(&scratch, planes * size);
    uint8_t *padded = dls_scratch_take(&scratch, stride);
    if (!written || !padded)
        return false;
    line.height = 1;
    for (uint64_t y = 0, height = (uint64_t)sample->picture.height; y < room[DLS_Y]; y++) {
        dls_scratch before = scratch;
        uint64_t own = y < height ? size : 0;
        line.data = sample->picture.data + (own ? (int64_t)y * line.stride : 0);
        if (own && !write_late(sample, &line, &scratch, written))
            return false;
        if (y == 0 || y == height)
            dls_repeat(fill.data, fill.size, stride, padded);
        for (uint64_t plane = 0; plane < planes; plane++) {
            uint8_t *to = out + (plane * room[DLS_Y] + y) * stride;
            memcpy(padded, written + plane * size, own);
            if (dls_can_stream(stride, to))
                dls_stream(padded, stride, to);
            else
                memcpy(to, padded, stride);
        }
        dls_scratch_rewind(&scratch, before);
    }
    dls_stream_flush();
    return true;
}

static bool pad_to_batch(const void *parameters, dls_column *column)
{
    const batch_padding *self = parameters;
    const dls_array *samples = column->samples;
    dls_array row = {.ndim = column->count ? samples->ndim : 0};
    int64_t *sizes = allocate_numbers(column, column->count * self->axes);
    for (const dls_array *each = samples; sizes && each < samples + column->count; each++) {
        if (each->ndim != row.ndim || row.ndim < self->first + self->axes)
            return dls_fail(DLS_VALUE, "a batch needs arrays with the same axes");
        for (uint32_t axis = 0; axis < row.ndim; axis++)
            row.shape[axis] = dls_max(row.shape[axis], each->shape[axis]);
        sizes = mempcpy(sizes, each->shape + self->first, self->axes * sizeof *sizes);
    }
    for (uint64_t *side = row.shape + self->first; side < row.shape + self->first + self->axes;
         side++)
        *side = (*side + self->multiple - 1) / self->multiple * self->multiple;
    if (!sizes || !allocate_rows(column, &row))
        return false;
    column->numbers = (dls_array){column->numbers.data, 2, .shape = {column->count, self->axes}};
    uint8_t *out = column->values.data;
    bool has_items = dls_array_size(&row, 1) > 0;
    for (const dls_array *each = samples; has_items && each < samples + column->count; each++) {
        if (!each->unwritten)
            copy_padded(self->fill, each, &row, 0, &(const uint8_t *){each->data}, out);
        else if (!write_padded(self->fill, each->unwritten, row.shape + self->first, out))
            return false;
        out += dls_array_size(&row, column->item_size);
    }
    return true;
}

static bool stack(const void *parameters, dls_column *column)
{
    const dls_array *first = column->samples;
    for (const dls_array *each = first; each < first + column->count; each++)
        if (each->ndim != first->ndim ||
            memcmp(each->shape, first->shape, first->ndim * sizeof *first->shape) != 0)
            return dls_fail(DLS_VALUE,
                            "the images of a batch fall into several buckets; pass "
                            "batch_sampler=dlstore.BucketBatchSampler(...), with the same buckets "
                            "and, after ExifTranspose, upright=True");
    if (!pack(parameters, column))
        return false;
    if (column->count) {
        column->values =
            (dls_array){column->values.data, first->ndim + 1, .shape = {column->count}};
        memcpy(column->values.shape + 1, first->shape, first->ndim * sizeof *first->shape);
    }
    return true;
}

const dls_op dls_op_stack = {"stack", .writes_late = true, .run_batch = stack};

const dls_op dls_op_pad_to_batch = {
    "pad_to_batch",
    DLS_PARAMETERS(batch_padding, DLS_PARAMETER(batch_padding, fill, DLS_DATA),
                   DLS_PARAMETER(batch_padding, first, DLS_INTEGERS),
                   DLS_PARAMETER(batch_padding, axes, DLS_INTEGERS),
                   DLS_PARAMETER(batch_padding, multiple, DLS_INTEGERS)),
    .writes_late = true,
    .run_batch = pad_to_batch,
};

const dls_op dls_op_pack = {"pack", .writes_late = true, .run_batch = pack};

const dls_op dls_op_concatenate = {"concatenate", .run_batch = concatenate};

const dls_op dls_op_pad_sequence = {
    "pad_sequence",
    DLS_PARAMETERS(padding, DLS_PARAMETER(padding, fill, DLS_DATA),
                   DLS_PARAMETER(padding, on_the_left, DLS_INTEGERS),
                   DLS_PARAMETER(padding, multiple, DLS_INTEGERS),
                   DLS_PARAMETER(padding, gives_mask, DLS_INTEGERS)),
    .run_batch = pad_sequence,
};
