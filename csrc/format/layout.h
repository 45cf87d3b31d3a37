/* A layout is a record without its values: the nesting, keys, dtypes and fixed shapes. */
#ifndef DLS_LAYOUT_H
#define DLS_LAYOUT_H

#include "base/cursor.h"
#include "base/scratch.h"
#include "format/format.h"

typedef struct dls_node {
    dls_tag tag;
    uint32_t count;            /* of children, or of an array's axes */
    uint32_t descendants;      /* that are reached through tuples and dicts alone */
    bool is_fixed;             /* its values lie at the same offsets in every record */
    struct dls_node *children; /* a tuple's items, a dict's values or a list's alternatives */
    uint64_t item_size;
    uint64_t size;         /* in bytes, of a number, a scalar or a fixed array */
    const uint64_t *shape; /* of a fixed array */
    dls_bytes detail;      /* a dtype, or an image's mode */
    dls_bytes key;         /* in the parent dict, still encoded */
    uint64_t hash;         /* of a layout that records share; equal ones are equal in any store */
    /* The binding keeps the objects that it makes for a node here. The core never looks. */
    void *bound_key, *bound_detail;
} dls_node;

typedef struct {
    dls_bytes dtype;
    uint64_t item_size;
    uint32_t ndim;
    const uint64_t *shape;
} dls_array_type;

/* Parses one layout and leaves the cursor after it. The nodes point into the cursor's bytes and
 * into `scratch`. */
bool dls_layout_parse(dls_cursor *cursor, dls_scratch *scratch, dls_node *root) DLS_CHECKED;

/* The size in bytes of an array; fails where it, or one axis, is beyond any file. */
bool dls_shape_size(const uint64_t *shape, uint32_t ndim, uint64_t item_size,
                    uint64_t *size) DLS_CHECKED;

/* Lists of floats, and lists of small integers, spend no byte on choosing an alternative. */
static inline bool dls_list_is_packed(const dls_node *list)
{
    return list->count == 1 &&
           (list->children->tag == DLS_FLOAT || list->children->tag == DLS_VARINT);
}

static inline bool dls_node_has_fields(const dls_node *node)
{
    return node->tag == DLS_TUPLE || node->tag == DLS_DICT;
}

static inline bool dls_node_is_array(const dls_node *node)
{
    return node->tag == DLS_FIXED_ARRAY || node->tag == DLS_ARRAY;
}

/* What tells a field from its siblings: its key in a dict, or the bytes of *position in a tuple. */
static inline dls_bytes dls_field_key(const dls_node *parent, const uint32_t *position)
{
    if (parent->tag == DLS_DICT)
        return parent->children[*position].key;
    return (dls_bytes){(const uint8_t *)position, sizeof *position};
}

#endif
