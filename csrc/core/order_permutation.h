/* A keyed bijection of [0, count), computed one value at a time in constant memory.
 *
 * It is a Feistel network over a grid of rows and columns that is barely larger than `count`.
 * The few values that land beyond `count` go through the network again. */
#ifndef DLS_ORDER_PERMUTATION_H
#define DLS_ORDER_PERMUTATION_H

#include <math.h>

#include "core/random.h"
#include "core/sys.h"

enum {
    DLS_PERMUTATION_MAX_ROUNDS = 24
};

typedef struct {
    uint64_t count, rows, columns;
    unsigned rounds;
    uint64_t keys[DLS_PERMUTATION_MAX_ROUNDS];
} dls_permutation;

static inline void dls_permutation_init(uint64_t count, uint64_t key, dls_permutation *out)
{
    out->count = count;
    /* With two odd sides, the network could reach only the even permutations. */
    out->columns = dls_round_up((uint64_t)sqrt((double)count) + 1, 2);
    out->rows = dls_max(2, (count + out->columns - 1) / out->columns);
    /* A round adds few random bits to a small grid, which therefore needs more of them. */
    out->rounds = count >= 1 << 14 ? 4 : count >= 1 << 6 ? 8 : DLS_PERMUTATION_MAX_ROUNDS;
    for (unsigned round = 0; round < out->rounds; round++)
        out->keys[round] = dls_random_mix(key, round);
}

static inline uint64_t dls_permutation_shift(uint64_t value, uint64_t bits, uint64_t side)
{
    value += dls_random_below(bits, side);
    return dls_min(value, value - side); /* the difference wraps unless value >= side */
}

static inline uint64_t dls_permutation_at(const dls_permutation *permutation, uint64_t value)
{
    const uint64_t *keys = permutation->keys;
    uint64_t rows = permutation->rows, columns = permutation->columns;
    uint64_t row = value / columns, column = value % columns;
    do {
        for (unsigned round = 0; round < permutation->rounds; round += 2) {
            row = dls_permutation_shift(row, dls_random_mix(keys[round], column), rows);
            column = dls_permutation_shift(column, dls_random_mix(keys[round + 1], row), columns);
        }
        value = row * columns + column;
    } while (DLS_UNLIKELY(value >= permutation->count));
    return value;
}

#endif
