/* The shuffled order of one epoch: a function from positions to records. It keeps no state and
 * allocates nothing, so any position costs the same. Saved checkpoints depend on every value
 * that it gives: a change here needs a new ORDER_VERSION in dlstore/sampling/plan.py.
 *
 * A block shuffle has three steps.
 *  1. The records, rotated by a random amount, are cut into blocks, and the blocks are permuted.
 *     That is the order of reading, and a place in it is a *slot*.
 *  2. The slots are cut into `shares` equal runs, one for each rank. The first shares take the
 *     remainder. A share's positions are the same numbers as its slots.
 *  3. A share is mixed in *rounds*. In each, one more block's worth of slots enters, and each of
 *     the last `depth` to enter gives up a random 1/depth of its slots. A share no larger than
 *     `depth` blocks is mixed all at once. */
#ifndef DLS_ORDER_H
#define DLS_ORDER_H

#include <stddef.h>
#include <stdint.h>

enum {
    DLS_ORDER_MAX_DEPTH = 64
};

typedef struct {
    uint64_t count; /* of records, and of positions; 1 to 2^62 */
    uint64_t key;
    uint64_t block;  /* records in a block, at most `count`; 0 for a full shuffle */
    uint64_t depth;  /* 1 to DLS_ORDER_MAX_DEPTH */
    uint64_t shares; /* at least 1 */
    /* NULL, or the running sums of `count` weights. A record then appears in proportion to its
     * weight, instead of once. */
    const double *weight_sums;
} dls_order;

/* The records at the positions first, first + stride, and so on, all of them below `count`. */
void dls_order_records(const dls_order *order, uint64_t first, uint64_t stride, size_t length,
                       int64_t *out);

/* Replaces strata of the total weight, which are below `count`, by the records drawn from them. */
void dls_order_draw(const dls_order *order, size_t length, int64_t *records);

/* For a block shuffle: the slots [*begin, *end) that are in the mix at a position, widened to
 * whole blocks within its share. Neither bound falls as the position rises. */
void dls_order_window(const dls_order *order, uint64_t position, uint64_t *begin, uint64_t *end);

/* For a block shuffle: the records in the slots from `first` on. */
void dls_order_slots(const dls_order *order, uint64_t first, size_t length, int64_t *out);

#endif
