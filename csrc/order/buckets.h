/* What batch samplers and balanced weights compute for all records. Saved checkpoints depend on
 * every value. Nothing here allocates: the caller gives the tables. */
#ifndef DLS_BUCKETS_H
#define DLS_BUCKETS_H

#include <stdbool.h>

#include "order/order.h"

enum {
    DLS_LENGTH_CLASSES = 1 << 15
};

/* Puts lengths that agree in their five leading bits, so within about 6%, into one bucket, and
 * numbers the buckets from the longest. `lengths` are int64 or double, and at least 0. `sizes` and
 * `longest` have DLS_LENGTH_CLASSES zeros, and get each bucket's records and its greatest length.
 * Returns the number of buckets, of which some may be empty. */
size_t dls_length_buckets(const void *lengths, bool are_floats, uint64_t count, uint16_t *buckets,
                          int64_t *sizes, double *longest);

/* Unsigned numbers of 2, 4 or 8 bytes. */
typedef struct {
    void *items;
    size_t width;
} dls_unsigned;

/* Sorts the records by bucket. Ties are in the order of `ties`, or ascending if that is NULL.
 * `places` has a zero for each bucket. False if a bucket is not below `bucket_count`. */
bool dls_sort_by_bucket(dls_unsigned buckets, uint64_t count, const dls_order *ties,
                        uint64_t *places, uint64_t bucket_count, dls_unsigned sorted);

/* The running sums of weights that give each class the same total, and the records of the rarest
 * 1. `weights` has a zero for each class. False if a class is not below `class_count`. */
bool dls_balanced_sums(const int64_t *classes, uint64_t count, double *weights,
                       uint64_t class_count, double *sums);

#endif
