/* A field that is a sequence of numbers, as an array or as a list, read in part as some dtype. */
#ifndef DLS_NUMBERS_H
#define DLS_NUMBERS_H

#include "store/finder.h"

/* Do not copy one, as it holds a payload. */
typedef struct {
    dls_value value;
    uint64_t length;
    dls_payload payload; /* of an array */
    dls_list list;
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS]; /* the rows that were chosen, as a box */
} dls_sequence;

/* Its rows must be of the shape that `type` has after its first axis. A misfit is DLS_VALUE. */
bool dls_sequence_open(dls_value value, const dls_node *type, dls_sequence *sequence) DLS_CHECKED;
void dls_sequence_choose(dls_sequence *sequence, uint64_t first, uint64_t count);

/* The chosen rows, as the dtype of `type`. A number that does not fit it is DLS_VALUE. */
bool dls_sequence_read(const dls_sequence *sequence, const dls_node *type, dls_scratch *scratch,
                       uint8_t *out) DLS_CHECKED;

#endif
