#include "batch/lists.h"

#include "media/convert.h"

typedef struct {
    const dls_op_field *field;
    uint8_t *out;
} reader;

static bool misfit(void)
{
    return dls_fail(
        DLS_VALUE, "ops take a list of numbers, or of equal lists of numbers, and this is neither");
}

/* A NumPy scalar, as an int64 or a double. Sets *tag to say which. */
static bool read_scalar(const dls_node *node, dls_cursor *cursor, dls_tag *tag, int64_t *number)
{
    static const char *const DTYPES[DLS_ITEM_TYPES] = {"|b1",      "|u1", "|i1", "<u2", "<i2",
                                                       "<u4",      "<i4", "<u8", "<i8", "<f2",
                                                       "bfloat16", "<f4", "<f8"};
    for (dls_item_type type = 0; type < DLS_ITEM_TYPES; type++) {
        dls_bytes dtype = {(const uint8_t *)DTYPES[type], strlen(DTYPES[type])};
        if (!dls_bytes_equal(node->detail, dtype))
            continue;
        uint64_t item = 0;
        *tag = type < DLS_ITEM_FLOAT16 ? DLS_INT : DLS_FLOAT;
        if (!dls_cursor_copy(cursor, dls_item_size(type), &item))
            return false;
        dls_conversion widening = {type, .to = *tag == DLS_INT ? DLS_ITEM_INT64 : DLS_ITEM_FLOAT64};
        dls_convert_items(&widening, &dls_kernels_portable, (uint8_t *)&item, 1, (uint8_t *)number);
        return type != DLS_ITEM_UINT64 || *number >= 0 || misfit();
    }
    return misfit();
}

static inline bool read_number(reader *reader, const dls_node *node, dls_cursor *cursor)
{
    dls_tag tag = node->tag;
    int64_t number = 0;
    bool is_read = tag == DLS_VARINT ? dls_cursor_signed_varint(cursor, &number)
                   : tag == DLS_INT || tag == DLS_FLOAT
                       ? dls_cursor_copy(cursor, sizeof number, &number)
                   : tag == DLS_BOOL   ? dls_cursor_copy(cursor, 1, &number)
                   : tag == DLS_SCALAR ? read_scalar(node, cursor, &tag, &number)
                                       : misfit();
    if (!is_read || (tag == DLS_FLOAT && !reader->field->is_float))
        return is_read && misfit();
    if (reader->field->item_size == 1)
        *reader->out = number != 0;
    else if (reader->field->is_float && tag != DLS_FLOAT)
        memcpy(reader->out, &(double){(double)number}, sizeof(double));
    else
        memcpy(reader->out, &number, sizeof number);
    reader->out += reader->field->item_size;
    return true;
}

static bool read_value(reader *reader, const dls_node *node, dls_cursor *cursor, uint32_t axis);

static bool read_items(reader *reader, dls_list *list, dls_cursor *cursor, uint32_t axis)
{
    bool is_packed = dls_list_is_packed(list->node) && axis + 1 == reader->field->ndim;
    for (uint64_t i = 0; i < list->count; i++) {
        const dls_node *item = is_packed ? list->node->children : dls_list_next(list, cursor);
        if (!item || !(is_packed ? read_number(reader, item, cursor)
                                 : read_value(reader, item, cursor, axis + 1)))
            return false;
    }
    return true;
}

static bool read_value(reader *reader, const dls_node *node, dls_cursor *cursor, uint32_t axis)
{
    if (axis == reader->field->ndim)
        return read_number(reader, node, cursor);
    dls_list list = {.count = node->count};
    if (node->tag != DLS_LIST && node->tag != DLS_TUPLE)
        return misfit();
    if (node->tag == DLS_LIST && !dls_list_begin(node, cursor, &list))
        return false;
    if (list.count != (uint64_t)reader->field->shape[axis])
        return dls_fail(DLS_VALUE,
                        "ops take equal lists, and one has %lu items where others have %ld",
                        list.count, reader->field->shape[axis]);
    for (uint32_t i = 0; !list.node && i < node->count; i++)
        if (!read_value(reader, &node->children[i], cursor, axis + 1))
            return false;
    return !list.node || read_items(reader, &list, cursor, axis);
}

bool dls_list_read(const dls_op_field *field, dls_value value, dls_scratch *scratch,
                   dls_op_input *input)
{
    dls_list list;
    if (!value.node || value.node->tag != DLS_LIST)
        return dls_fail_malformed("a field does not match the schema");
    uint64_t *shape = dls_scratch_take(scratch, sizeof field->shape);
    if (!shape || !dls_list_begin(value.node, &value.cursor, &list))
        return false;
    memcpy(shape, field->shape, sizeof field->shape);
    shape[0] = list.count;
    *input = (dls_op_input){.ndim = field->ndim, .shape = shape};
    if (!dls_shape_size(shape, field->ndim, field->item_size, &input->size))
        return false;
    /* Every number takes a byte at least, so this bounds the memory. */
    if (input->size / field->item_size > dls_cursor_left(&value.cursor))
        return misfit();
    reader reader = {field, dls_scratch_take(scratch, input->size)};
    if (!(input->data = reader.out))
        return false;
    for (uint64_t i = 0; value.item_key.size && i < list.count; i++) {
        dls_value item;
        if (!dls_value_next_item(&value, &list, &item) ||
            !(item.node ? read_value(&reader, item.node, &item.cursor, 1) : misfit()))
            return false;
    }
    return value.item_key.size || read_items(&reader, &list, &value.cursor, 0);
}
