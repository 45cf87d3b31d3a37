/* A keyed bijection of [0, count), computed value by value in constant memory. */
#ifndef DLS_ORDER_PERMUTATION_H
#define DLS_ORDER_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

/* Replaces each value by its image. All are below `count`, which is at most 2^62. A call costs
 * as much as dozens of values, so pass many. */
void dls_permute(uint64_t count, uint64_t key, size_t length, int64_t *values);

/* Many processors divide 32-bit numbers several times faster. */
static inline uint64_t dls_quotient(uint64_t dividend, uint64_t divisor)
{
    return (dividend | divisor) >> 32 ? dividend / divisor : (uint32_t)dividend / (uint32_t)divisor;
}

#endif
