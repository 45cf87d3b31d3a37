#include "store/finder.h"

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
    if (!dls_table_add(&finder->fields, scope_of(parent, DLS_DICT), key, *field))
        return false;
    dls_bytes place = {(const uint8_t *)&position, sizeof position};
    return position == DLS_ABSENT ||
           dls_table_add(&finder->fields, scope_of(parent, DLS_TUPLE), place, *field);
}

void dls_finder_free(dls_finder *finder)
{
    dls_table_free(&finder->fields);
}

typedef struct {
    const dls_finder *finder;
    const dls_record *record;
    dls_cursor values;
    dls_place *places;
    uint32_t missing;
} search;

static bool visit(search *search, uint32_t field, dls_node *node)
{
    if (field == DLS_ABSENT || search->places[field].node)
        return dls_value_skip(search->record, node, &search->values);
    search->places[field] = (dls_place){node, search->values};
    if (--search->missing == 0)
        return true;
    if (!dls_node_has_fields(node))
        return dls_value_skip(search->record, node, &search->values);
    for (uint32_t i = 0; i < node->count && search->missing; i++) {
        uint32_t child = dls_table_find(&search->finder->fields, scope_of(field, node->tag),
                                        dls_field_key(node, &i));
        if (!visit(search, child, &node->children[i]))
            return false;
    }
    return true;
}

bool dls_finder_run(const dls_finder *finder, const dls_record *record, dls_place *places)
{
    for (uint32_t field = 0; field <= finder->last; field++)
        places[field].node = NULL;
    search search = {finder, record, record->values, places, finder->last + 1};
    return visit(&search, DLS_ROOT, record->layout);
}
