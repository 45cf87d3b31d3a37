/* Which layouts some records have, from the index alone. A layout gives the type of every value, so
 * one record of each tells what a field holds in all of them. */
#ifndef DLS_SURVEY_H
#define DLS_SURVEY_H

#include "view/view.h"

typedef struct {
    int64_t index; /* of a record */
    int64_t count; /* of the records like it */
} dls_example;

/* Appends a dls_example for each layout. For views whose records are stored ones. */
bool dls_survey(const dls_view *view, const int64_t *indices, uint64_t count,
                dls_buffer *examples) DLS_CHECKED;

#endif
