/* A hash table from a scope and some bytes to a number. A zeroed table is empty. */
#ifndef DLS_TABLE_H
#define DLS_TABLE_H

#include "base/buffer.h"

#define DLS_ABSENT UINT32_MAX

typedef struct dls_table_slot dls_table_slot;

typedef struct {
    dls_table_slot *slots;
    uint32_t slot_count, used;
    dls_buffer keys; /* all of them, end to end, in the order of adding */
} dls_table;

/* Returns DLS_ABSENT for a key that was not added. */
uint32_t dls_table_find(const dls_table *table, uint32_t scope, dls_bytes key);
/* Copies the key, which must be new. */
bool dls_table_add(dls_table *table, uint32_t scope, dls_bytes key, uint32_t value) DLS_CHECKED;
void dls_table_free(dls_table *table);

#endif
