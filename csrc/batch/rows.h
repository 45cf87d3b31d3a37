/* Copying one field of some records into rows that follow each other. */
#ifndef DLS_ROWS_H
#define DLS_ROWS_H

#include "base/sys.h"

typedef struct {
    const uint8_t *const *fields;
    uint64_t count, size;
} dls_rows;

void dls_rows_copy(dls_rows rows, uint8_t *out);

/* For rows that another thread will use, and not soon. It writes past the cache where it can: the
 * old contents need not be fetched from another core, and the model's data is not pushed out.
 * No other thread may read them before dls_rows_flush. */
void dls_rows_stream(dls_rows rows, uint8_t *out);
void dls_rows_flush(void);

#endif
