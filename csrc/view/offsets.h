/* Which record holds a row, when a field is joined along its first axis across a view's records.
 * Stores keep running totals of the lengths, and those are searched where they lie, so that neither
 * the time to begin nor the memory grows with the records. */
#ifndef DLS_OFFSETS_H
#define DLS_OFFSETS_H

#include "view/view.h"

/* Consecutive records. Their running totals lie in a store or in memory, or their lengths are
 * equal. */
typedef struct {
    uint64_t records, rows;
    uint64_t before; /* the total before the first */
    const dls_store *store;
    uint64_t column; /* where the first total lies among the store's columns */
    dls_lent totals;
} dls_stretch;

typedef struct {
    uint64_t count;
    dls_stretch *stretches;
    uint64_t *first_records, *first_rows; /* of each stretch, and then of all together */
} dls_offsets;

/* A record that has rows, and those. */
typedef struct {
    uint64_t index, start, end, stretch;
} dls_holder;

/* In the view's memory. The stores must be among those of its sources. */
bool dls_offsets_keep(dls_view *view, const dls_stretch *stretches, uint64_t count,
                      dls_offsets *offsets) DLS_CHECKED;

static inline uint64_t dls_offsets_rows(const dls_offsets *offsets)
{
    return offsets->first_rows[offsets->count];
}

/* These take a row, or a span that ends, below dls_offsets_rows. */
bool dls_offsets_find(const dls_offsets *offsets, uint64_t row, dls_holder *span) DLS_CHECKED;
bool dls_offsets_next(const dls_offsets *offsets, dls_holder *span) DLS_CHECKED;

#endif
