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
    uint32_t last; /* the highest number */
} dls_finder;

typedef struct {
    dls_node *node; /* NULL where the record lacks the field */
    dls_cursor values;
} dls_place;

/* Adds the field of `parent` that has the encoded `key` in a dict, or `position`, unless that is
 * DLS_ABSENT, in a tuple. */
bool dls_finder_add(dls_finder *finder, uint32_t parent, dls_bytes key, uint32_t position,
                    uint32_t *field) DLS_CHECKED;
void dls_finder_free(dls_finder *finder);

/* Fills places[0] to places[finder->last]. */
bool dls_finder_run(const dls_finder *finder, const dls_record *record,
                    dls_place *places) DLS_CHECKED;

#endif
