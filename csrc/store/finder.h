/* Finds any number of fields, however nested, in one walk over a record. */
#ifndef DLS_FINDER_H
#define DLS_FINDER_H

#include "base/table.h"
#include "store/record.h"

/* The fields form a tree and are known by number. A zeroed finder knows only the root. */
enum {
    DLS_ROOT = 0
};

typedef struct {
    dls_table fields;
    uint32_t last;     /* the highest number */
    dls_buffer nested; /* the fields that might lie in the items of a list */
} dls_finder;

/* A value that has been found, and not yet read. */
typedef struct {
    const dls_record *record;
    dls_node *node; /* NULL where the record lacks the field */
    dls_cursor cursor;
    /* Unless it is empty, the node is a list, and the value is this field of each of its items. */
    dls_bytes item_key;
} dls_value;

static inline dls_value dls_record_value(const dls_record *record)
{
    return (dls_value){record, record->layout, record->values, {0}};
}

/* Adds the field of `parent` that has the encoded `key` in a dict, or `position`, unless that is
 * DLS_ABSENT, in a tuple. */
bool dls_finder_add(dls_finder *finder, uint32_t parent, dls_bytes key, uint32_t position,
                    uint32_t *field) DLS_CHECKED;
void dls_finder_free(dls_finder *finder);

/* Fills values[0] to values[finder->last]. */
bool dls_finder_run(const dls_finder *finder, const dls_record *record,
                    dls_value *values) DLS_CHECKED;

/* For a value with an `item_key`: finds that field in the list's next item, and moves past it. */
bool dls_value_next_item(dls_value *value, dls_list *list, dls_value *field) DLS_CHECKED;

/* Where a field of a joined record comes from. */
typedef struct {
    uint32_t part, field; /* the latter in that part's finder */
} dls_origin;

/* The records that a joined record is made from. */
typedef struct dls_parts {
    uint32_t count;
    const dls_finder *finders; /* one for each part */
    const dls_origin *origins; /* one for each field */
    dls_scratch *scratch;
    dls_record records[];
} dls_parts;

/* The value of each field of a joined record, in its scratch memory. */
dls_value *dls_record_joined_fields(const dls_record *record) DLS_CHECKED;

#endif
