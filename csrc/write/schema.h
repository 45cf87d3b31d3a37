/* What a writer learns about its records as they pass: which fields they have, what each field
 * has in common across them, and the columns. A zeroed schema has seen no record. */
#ifndef DLS_SCHEMA_H
#define DLS_SCHEMA_H

#include "base/table.h"
#include "store/record.h"
#include "write/encoder.h"
#include "write/output.h"

typedef struct {
    dls_buffer fields;
    dls_table by_key;
    dls_scratch memory;
    uint64_t record_count;
    uint32_t column_count;
} dls_schema;

bool dls_schema_observe(dls_schema *schema, const dls_record *record, dls_spill *spill) DLS_CHECKED;

/* Writes the columns that proved complete. Call it before dls_schema_encode, which says where. */
bool dls_schema_write_columns(dls_schema *schema, dls_output *output) DLS_CHECKED;
bool dls_schema_encode(const dls_schema *schema, dls_encoder *encoder) DLS_CHECKED;
void dls_schema_free(dls_schema *schema);

#endif
