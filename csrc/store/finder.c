#include "store/finder.h"

typedef struct {
    uint32_t field, parent;
    uint64_t key_at, key_size; /* among the table's keys */
} nested_field;

static uint32_t scope_of(uint32_t parent, dls_tag container)
{
    return 2 * parent + (container == DLS_TUPLE);
}

bool dls_finder_add(dls_finder *finder, uint32_t parent, dls_bytes key, uint32_t position,
                    uint32_t *field)
{
    *field = dls_table_find(&finder->fields, scope_of(parent, DLS_DICT), key);
    if (*field != DLS_ABSENT)
        return true;
    *field = ++finder->last;
    nested_field nested = {*field, parent, finder->fields.keys.size, key.size};
    if (!dls_table_add(&finder->fields, scope_of(parent, DLS_DICT), key, *field))
        return false;
    if (parent != DLS_ROOT && position == DLS_ABSENT && key.size)
        dls_buffer_put(&finder->nested, &nested, sizeof nested);
    dls_bytes place = {(const uint8_t *)&position, sizeof position};
    return !finder->nested.failed &&
           (position == DLS_ABSENT ||
            dls_table_add(&finder->fields, scope_of(parent, DLS_TUPLE), place, *field));
}

void dls_finder_free(dls_finder *finder)
{
    dls_table_free(&finder->fields);
    dls_buffer_free(&finder->nested);
}

typedef struct {
    const dls_finder *finder;
    dls_value *values;
    uint32_t missing;
} search;

static uint32_t child_of(const search *search, uint32_t field, const dls_node *node, uint32_t i)
{
    return dls_table_find(&search->finder->fields, scope_of(field, node->tag),
                          dls_field_key(node, &i));
}

/* Moves the cursor past the node, unless all has been found by then. */
static bool visit_stored(search *search, uint32_t field, const dls_record *record, dls_node *node,
                         dls_cursor *cursor)
{
    if (field == DLS_ABSENT || search->values[field].node)
        return dls_value_skip(record, node, cursor);
    search->values[field] = (dls_value){record, node, *cursor, {0}};
    if (--search->missing == 0)
        return true;
    if (!dls_node_has_fields(node))
        return dls_value_skip(record, node, cursor);
    for (uint32_t i = 0; i < node->count && search->missing; i++)
        if (!visit_stored(search, child_of(search, field, node, i), record, &node->children[i],
                          cursor))
            return false;
    return true;
}

static bool visit(search *search, uint32_t field, dls_value *value)
{
    if (!value->record->parts && dls_node_has_fields(value->node))
        return visit_stored(search, field, value->record, value->node, &value->cursor);
    search->values[field] = *value;
    if (--search->missing == 0 || !value->record->parts)
        return true;
    dls_value *children = dls_record_joined_fields(value->record);
    for (uint32_t i = 0; children && i < value->node->count && search->missing; i++) {
        uint32_t child = children[i].node ? child_of(search, field, value->node, i) : DLS_ABSENT;
        if (child != DLS_ABSENT && !visit(search, child, &children[i]))
            return false;
    }
    return children != NULL;
}

bool dls_finder_run(const dls_finder *finder, const dls_record *record, dls_value *values)
{
    for (uint32_t field = 0; field <= finder->last; field++)
        values[field].node = NULL;
    dls_value root = dls_record_value(record);
    if (!visit(&(search){finder, values, finder->last + 1}, DLS_ROOT, &root))
        return false;
    for (uint64_t i = 0; i < DLS_COUNT(nested_field, &finder->nested); i++) {
        nested_field nested = DLS_ITEMS(nested_field, &finder->nested)[i];
        const dls_value *parent = &values[nested.parent];
        if (parent->node && parent->node->tag == DLS_LIST && !parent->item_key.size) {
            dls_bytes key = {finder->fields.keys.data + nested.key_at, nested.key_size};
            values[nested.field] = (dls_value){parent->record, parent->node, parent->cursor, key};
        }
    }
    return true;
}

bool dls_value_next_item(dls_value *value, dls_list *list, dls_value *field)
{
    dls_node *item = dls_list_next(list, &value->cursor);
    field->node = NULL;
    if (!item || item->tag != DLS_DICT)
        return item && dls_value_skip(value->record, item, &value->cursor);
    for (dls_node *child = item->children; child < item->children + item->count; child++) {
        if (dls_bytes_equal(child->key, value->item_key))
            *field = (dls_value){value->record, child, value->cursor, {0}};
        if (!dls_value_skip(value->record, child, &value->cursor))
            return false;
    }
    return true;
}

dls_value *dls_record_joined_fields(const dls_record *record)
{
    const dls_parts *parts = record->parts;
    uint32_t count = record->layout->count;
    dls_value *fields = dls_scratch_take(parts->scratch, count * sizeof *fields);
    dls_value **found = dls_scratch_take(parts->scratch, parts->count * sizeof *found);
    if (!fields || !found)
        return NULL;
    for (uint32_t part = 0; part < parts->count; part++) {
        const dls_finder *finder = &parts->finders[part];
        found[part] = dls_scratch_take(parts->scratch, (finder->last + 1UL) * sizeof **found);
        if (!found[part] || !dls_finder_run(finder, &parts->records[part], found[part]))
            return NULL;
    }
    for (uint32_t i = 0; i < count; i++)
        fields[i] = found[parts->origins[i].part][parts->origins[i].field];
    return fields;
}
