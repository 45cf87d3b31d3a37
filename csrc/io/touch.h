/* Using pages of the page cache without copying them, so that Linux keeps them for longer. */
#ifndef DLS_TOUCH_H
#define DLS_TOUCH_H

#include "io/io.h"

/* Counts as two reads of the bytes, which should be cached. It is a hint, and reports no failure.
 * `cancelled` may be NULL. */
void dls_touch_twice(const dls_read *reads, uint64_t count, const atomic_bool *cancelled);

#endif
