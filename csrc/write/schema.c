#include "write/schema.h"

enum {
    MIXED = DLS_DICT + 1,
    MOST_FIELDS = 1 << 16,
    FEW_FIELDS = 1 << 12,
    MOST_COLUMNS = 256,
    VARIES = -1
};

typedef struct {
    uint32_t parent, position; /* the position is DLS_ABSENT in a dict */
    dls_bytes key;
    unsigned kind;
    uint32_t child_count;
    bool is_too_wide;
    uint64_t count;
    bool has_detail, has_shape, has_column;
    dls_bytes detail;
    uint32_t ndim;
    int64_t *shape;
    dls_spool column;
    uint64_t rows, column_at;
} field;

typedef struct {
    dls_schema *schema;
    const dls_record *record;
    dls_cursor values;
    dls_spill *spill;
} observer;

static field *field_at(const dls_schema *schema, uint64_t number)
{
    return &DLS_ITEMS(field, &schema->fields)[number];
}

static unsigned kind_of(const dls_node *node)
{
    return node->tag == DLS_FIXED_ARRAY ? DLS_ARRAY : node->tag;
}

static bool keep(dls_schema *schema, dls_bytes *bytes)
{
    uint8_t *copy = dls_scratch_take(&schema->memory, bytes->size);
    if (copy && bytes->data)
        memcpy(copy, bytes->data, bytes->size);
    bytes->data = copy;
    return copy != NULL;
}

static bool can_be_column(const dls_node *node)
{
    return node->tag == DLS_BOOL || node->tag == DLS_INT || node->tag == DLS_FLOAT ||
           node->tag == DLS_SCALAR || node->tag == DLS_LIST ||
           (dls_node_is_array(node) && node->count > 0);
}

static bool add_field(dls_schema *schema, uint32_t parent, uint32_t position, const dls_node *node)
{
    field added = {parent, position, node->key, kind_of(node), .detail = node->detail};
    added.has_detail = node->detail.data != NULL;
    added.has_shape = dls_node_is_array(node);
    added.ndim = added.has_shape ? node->count : 0;
    added.has_column = (parent == 0 || parent == DLS_ABSENT) && schema->record_count == 0 &&
                       schema->column_count < MOST_COLUMNS && can_be_column(node);
    schema->column_count += added.has_column;
    added.shape = dls_scratch_take(&schema->memory, added.ndim * sizeof *added.shape);
    if (!added.shape || !keep(schema, &added.key) || !keep(schema, &added.detail))
        return false;
    dls_buffer_put(&schema->fields, &added, sizeof added);
    return !schema->fields.failed;
}

static bool add_length(observer *observer, field *field, uint64_t length)
{
    field->rows += length;
    return !field->has_column ||
           dls_spool_put(&field->column, observer->spill, &field->rows, sizeof field->rows);
}

__attribute__((noinline)) static bool observe_leaf(observer *observer, field *field,
                                                   const dls_node *node)
{
    if (node->tag == DLS_LIST) {
        dls_cursor start = observer->values;
        uint64_t length;
        return dls_cursor_varint(&start, &length) && add_length(observer, field, length) &&
               dls_value_skip(observer->record, node, &observer->values);
    }
    dls_payload payload;
    if (!dls_payload_parse(observer->record, node, &observer->values, &payload))
        return false;
    field->has_detail = field->has_detail && dls_bytes_equal(field->detail, node->detail);
    if (field->kind != DLS_ARRAY) {
        field->has_column &= node->tag != DLS_SCALAR || field->has_detail;
        return !field->has_column ||
               dls_spool_put(&field->column, observer->spill, payload.data, payload.size);
    }
    field->has_shape &= payload.ndim == field->ndim;
    field->has_column &= payload.ndim > 0;
    for (uint32_t axis = 0; field->has_shape && axis < field->ndim; axis++) {
        int64_t side = (int64_t)payload.shape[axis];
        field->shape[axis] = field->count == 1 || field->shape[axis] == side ? side : VARIES;
    }
    return add_length(observer, field, payload.ndim ? payload.shape[0] : 0);
}

static bool observe(observer *observer, uint32_t number, const dls_node *node);

static bool observe_child(observer *observer, uint32_t parent, const dls_node *node, uint32_t i)
{
    dls_schema *schema = observer->schema;
    dls_bytes key = dls_field_key(node, &i);
    uint32_t number = dls_table_find(&schema->by_key, parent, key);
    if (number == DLS_ABSENT) {
        number = (uint32_t)DLS_COUNT(field, &schema->fields);
        /* Keys that never repeat are data, not fields. A dict of few keys is not to blame for
         * them, so it has some room left. */
        field *holder = field_at(schema, parent);
        if (number >= (holder->child_count++ < FEW_FIELDS ? 2 : 1) * MOST_FIELDS) {
            holder->kind = MIXED;
            holder->is_too_wide = true;
            return dls_value_skip(observer->record, &node->children[i], &observer->values);
        }
        if (!add_field(schema, parent, node->tag == DLS_TUPLE ? i : DLS_ABSENT,
                       &node->children[i]) ||
            !dls_table_add(&schema->by_key, parent, key, number))
            return false;
    }
    return observe(observer, number, &node->children[i]);
}

static bool observe(observer *observer, uint32_t number, const dls_node *node)
{
    field *field = field_at(observer->schema, number);
    field->count++;
    if (field->kind != kind_of(node)) {
        field->kind = MIXED;
        field->has_detail = field->has_shape = field->has_column = false;
        return dls_value_skip(observer->record, node, &observer->values);
    }
    if (!dls_node_has_fields(node))
        return observe_leaf(observer, field, node);
    for (uint32_t i = 0; i < node->count; i++)
        if (!observe_child(observer, number, node, i))
            return false;
    return true;
}

bool dls_schema_observe(dls_schema *schema, const dls_record *record, dls_spill *spill)
{
    if (schema->record_count == 0 && !add_field(schema, DLS_ABSENT, DLS_ABSENT, record->layout))
        return false;
    observer observer = {schema, record, record->values, spill};
    bool observed = observe(&observer, 0, record->layout);
    schema->record_count++;
    return observed;
}

bool dls_schema_write_columns(dls_schema *schema, dls_output *output)
{
    uint64_t start = dls_output_position(output);
    for (uint64_t number = 0; number < DLS_COUNT(field, &schema->fields); number++) {
        field *field = field_at(schema, number);
        bool shape_tells_all = field->has_shape && field->ndim > 0 && field->shape[0] != VARIES;
        field->has_column &= field->count == schema->record_count && !shape_tells_all;
        if (!field->has_column)
            continue;
        if (!dls_output_align(output, DLS_ALIGNMENT))
            return false;
        field->column_at = dls_output_position(output) - start;
        if (!dls_output_put_spool(output, &field->column))
            return false;
    }
    return true;
}

static void encode_number(dls_encoder *encoder, bool is_present, uint64_t number)
{
    if (is_present)
        dls_encode_int(encoder, (int64_t)number);
    else
        dls_encode_none(encoder);
}

static void encode_field(const field *field, uint32_t parent, dls_encoder *encoder)
{
    dls_encode_fields(encoder, DLS_TUPLE, 7);
    encode_number(encoder, parent != DLS_ABSENT, parent);
    if (field->key.size)
        dls_encode_bytes(encoder, DLS_BYTES, field->key);
    else
        encode_number(encoder, field->position != DLS_ABSENT, field->position);
    dls_encode_int(encoder, field->kind);
    dls_encode_int(encoder, (int64_t)field->count);
    if (field->has_detail)
        dls_encode_bytes(encoder, DLS_STR, field->detail);
    else
        dls_encode_none(encoder);
    if (field->has_shape)
        dls_encode_packed_list(encoder, DLS_VARINT, field->ndim);
    else
        dls_encode_none(encoder);
    for (uint32_t axis = 0; field->has_shape && axis < field->ndim; axis++)
        dls_encode_packed_int(encoder, field->shape[axis]);
    encode_number(encoder, field->has_column, field->column_at);
}

/* The fields in a dict that went over the limit mean nothing, and would slow every reader. */
bool dls_schema_encode(const dls_schema *schema, dls_encoder *encoder)
{
    uint32_t count = (uint32_t)DLS_COUNT(field, &schema->fields), row_count = 0;
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    uint32_t *rows = dls_scratch_take(&scratch, count * sizeof *rows);
    if (!rows)
        return false;
    for (uint32_t number = 0; number < count; number++) {
        uint32_t parent = field_at(schema, number)->parent;
        bool is_kept =
            number == 0 || (rows[parent] != DLS_ABSENT && !field_at(schema, parent)->is_too_wide);
        rows[number] = is_kept ? row_count++ : DLS_ABSENT;
    }
    dls_list_encoder list;
    dls_encoder_begin(encoder);
    dls_encode_list(encoder, row_count, &list);
    for (uint32_t number = 0; number < count; number++) {
        const field *field = field_at(schema, number);
        if (rows[number] == DLS_ABSENT)
            continue;
        dls_encode_item(encoder, &list);
        encode_field(field, number ? rows[field->parent] : DLS_ABSENT, encoder);
        dls_encode_item_end(encoder, &list);
    }
    dls_encode_list_end(encoder, &list);
    return dls_encoder_end(encoder);
}

void dls_schema_free(dls_schema *schema)
{
    for (uint64_t number = 0; number < DLS_COUNT(field, &schema->fields); number++)
        dls_spool_free(&field_at(schema, number)->column);
    dls_buffer_free(&schema->fields);
    dls_table_free(&schema->by_key);
    dls_scratch_free(&schema->memory);
}
