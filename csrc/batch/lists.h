/* A list of numbers, or of equal lists of numbers, as an array for ops. */
#ifndef DLS_LISTS_H
#define DLS_LISTS_H

#include "ops/pipeline.h"
#include "store/finder.h"

/* Gives items of int64, double or bool, as `field` says, in `scratch`. Only the first axis of the
 * field may vary. A list that does not fit it is DLS_VALUE, since the store is sound. */
bool dls_list_read(const dls_op_field *field, dls_value list, dls_scratch *scratch,
                   dls_op_input *input) DLS_CHECKED;

#endif
