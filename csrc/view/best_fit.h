/* Puts documents into rows with little room to spare, and cuts none that fits a row.
 * Saved checkpoints depend on the result, so it never changes. */
#ifndef DLS_BEST_FIT_H
#define DLS_BEST_FIT_H

#include "base/buffer.h"

/* A piece is a document's number, and in its low bits which of its runs of a row's length it is. */
enum {
    DLS_PART_BITS = 24,
    DLS_LONGEST_ROW = 1 << 24,
};

/* Appends the pieces, and where each row begins among them, and then their number. All are u64. */
bool dls_best_fit(const int64_t *lengths, uint64_t count, uint64_t row_length, dls_buffer *pieces,
                  dls_buffer *row_starts) DLS_CHECKED;

#endif
