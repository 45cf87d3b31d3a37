#include "format/layout.h"

bool dls_shape_size(const uint64_t *shape, uint32_t ndim, uint64_t item_size, uint64_t *size)
{
    /* As in NumPy, the other axes of an empty array must have a product too. */
    int64_t product = 1;
    *size = item_size;
    for (uint32_t axis = 0; axis < ndim; axis++) {
        if (__builtin_mul_overflow(product, dls_max(shape[axis], 1), &product))
            return dls_fail_malformed("an array is impossibly large");
        *size *= shape[axis];
    }
    if (__builtin_mul_overflow(product, item_size, &product) || *size >= DLS_FORM_FRAMED)
        return dls_fail_malformed("an array is impossibly large");
    return true;
}

static bool parse_dtype(dls_cursor *cursor, dls_node *node)
{
    if (!dls_cursor_text(cursor, &node->detail) || !dls_cursor_varint(cursor, &node->item_size))
        return false;
    return dls_shape_size(NULL, 0, node->item_size, &node->size);
}

static bool parse_array(dls_cursor *cursor, dls_scratch *scratch, dls_node *node)
{
    uint8_t ndim;
    if (!parse_dtype(cursor, node) || !dls_cursor_copy(cursor, 1, &ndim))
        return false;
    if (ndim > DLS_MAX_DIMS)
        return dls_fail_malformed("an array has too many axes");
    node->count = ndim;
    if (node->tag == DLS_ARRAY)
        return true;
    uint64_t *shape = dls_scratch_take(scratch, ndim * sizeof *shape);
    if (!shape)
        return false;
    for (uint32_t axis = 0; axis < ndim; axis++)
        if (!dls_cursor_varint(cursor, &shape[axis]))
            return false;
    node->shape = shape;
    node->is_fixed = true;
    return dls_shape_size(shape, ndim, node->item_size, &node->size);
}

typedef struct {
    dls_cursor *cursor;
    dls_scratch *scratch;
    uint64_t nodes_left; /* each takes a byte at least, which bounds what a layout can allocate */
} parser;

static bool parse_node(parser *parser, unsigned depth, dls_node *node);

static bool parse_children(parser *parser, unsigned depth, dls_node *node)
{
    if (depth == DLS_MAX_DEPTH)
        return dls_fail_malformed("a layout is nested too deeply");
    if (!dls_cursor_copy(parser->cursor, sizeof node->count, &node->count))
        return false;
    if (node->count > parser->nodes_left)
        return dls_fail_malformed("a layout is cut short");
    parser->nodes_left -= node->count;
    node->children = dls_scratch_take(parser->scratch, node->count * sizeof *node);
    if (!node->children)
        return false;
    node->is_fixed = node->tag != DLS_LIST;
    for (uint32_t i = 0; i < node->count; i++) {
        dls_bytes key = {0};
        if (node->tag == DLS_DICT && !dls_cursor_text(parser->cursor, &key))
            return false;
        if (!parse_node(parser, depth + 1, &node->children[i]))
            return false;
        node->children[i].key = key;
        node->is_fixed &= node->children[i].is_fixed;
        if (node->tag != DLS_LIST)
            node->descendants += 1 + node->children[i].descendants;
    }
    return true;
}

static bool parse_node(parser *parser, unsigned depth, dls_node *node)
{
    uint8_t tag;
    if (!dls_cursor_copy(parser->cursor, 1, &tag))
        return false;
    *node = (dls_node){.tag = tag, .item_size = 1};
    switch (tag) {
    case DLS_NONE:
    case DLS_BOOL:
    case DLS_INT:
    case DLS_FLOAT:
        node->size = node->item_size = tag == DLS_NONE ? 0 : tag == DLS_BOOL ? 1 : 8;
        node->is_fixed = true;
        return true;
    case DLS_VARINT:
    case DLS_BIGINT:
    case DLS_STR:
    case DLS_BYTES:
    case DLS_PATH:
        return true;
    case DLS_IMAGE:
        return dls_cursor_text(parser->cursor, &node->detail);
    case DLS_SCALAR:
        node->is_fixed = true;
        return parse_dtype(parser->cursor, node);
    case DLS_FIXED_ARRAY:
    case DLS_ARRAY:
        return parse_array(parser->cursor, parser->scratch, node);
    case DLS_LIST:
    case DLS_TUPLE:
    case DLS_DICT:
        return parse_children(parser, depth, node);
    default:
        return dls_fail_malformed("a layout has an unknown tag");
    }
}

bool dls_layout_parse(dls_cursor *cursor, dls_scratch *scratch, dls_node *root)
{
    parser parser = {cursor, scratch, dls_min(dls_cursor_left(cursor), DLS_MAX_HEAD)};
    return parse_node(&parser, 0, root);
}
