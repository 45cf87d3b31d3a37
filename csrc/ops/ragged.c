/* Ops that put a batch's arrays of different sizes into one buffer: it is sized, then filled. */
#include "ops/op.h"

static bool allocate(dls_array *array, uint64_t item_size)
{
    return (array->data = dls_alloc(dls_array_size(array, item_size))) != NULL;
}

static int64_t *allocate_numbers(dls_column *column, uint64_t count)
{
    column->numbers = (dls_array){.ndim = 1, .shape = {count}};
    return allocate(&column->numbers, sizeof(int64_t)) ? (int64_t *)column->numbers.data : NULL;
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
    for (const dls_array *each = column->samples; each < column->samples + column->count; each++)
        out = mempcpy(out, each->data, dls_array_size(each, column->item_size));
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
    int64_t on_the_left;
} padding;

static bool pad_sequence(const void *parameters, dls_column *column)
{
    const padding *self = parameters;
    const dls_array *first = common_shape(column);
    int64_t *lengths = first ? allocate_numbers(column, column->count) : NULL;
    if (!lengths)
        return false;
    dls_array row = *first;
    for (uint64_t i = 0; i < column->count; i++) {
        lengths[i] = (int64_t)column->samples[i].shape[0];
        row.shape[0] = dls_max(row.shape[0], column->samples[i].shape[0]);
    }
    column->values = (dls_array){.ndim = row.ndim + 1, .shape = {column->count}};
    memcpy(column->values.shape + 1, row.shape, row.ndim * sizeof *row.shape);
    if (!allocate(&column->values, column->item_size))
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

const dls_op dls_op_pack = {"pack", .run_batch = pack};

const dls_op dls_op_concatenate = {"concatenate", .run_batch = concatenate};

const dls_op dls_op_pad_sequence = {
    "pad_sequence",
    DLS_PARAMETERS(padding, DLS_PARAMETER(padding, fill, DLS_DATA),
                   DLS_PARAMETER(padding, on_the_left, DLS_INTEGERS)),
    .run_batch = pad_sequence,
};
