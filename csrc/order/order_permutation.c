/* A Feistel network over a grid of rows and columns that is barely larger than `count`. The few
 * values that land beyond `count` go through it again. Rows and columns have 32 bits, and a round
 * is a loop over many values, so that the compiler vectorizes it. */
#include "order/order_permutation.h"

#include <math.h>

#include "base/random.h"
#include "base/sys.h"

enum {
    TILE = 256,
    /* With four rounds, values in one column measurably follow each other. */
    ROUNDS = 8,
    /* A round adds few random bits to a small grid, which therefore needs more of them. */
    SMALL_COUNT = 64,
    SMALL_ROUNDS = 24,
};

typedef struct {
    uint32_t rows, columns, rounds, keys[SMALL_ROUNDS];
} network;

/* Moves each value along its side of the grid, by a hash of its place on the other side. */
__attribute__((always_inline)) static inline void shift(uint32_t key, uint32_t side, size_t length,
                                                        const uint32_t *restrict others,
                                                        uint32_t *restrict values)
{
    for (size_t i = 0; i < length; i++) {
        uint32_t bits = (others[i] ^ key) * 0x9E3779B1U;
        bits = (bits ^ (bits >> 15)) * 0x85EBCA77U;
        /* Vectors multiply much faster within 32 bits, which is enough for a short side. */
        uint32_t moved = values[i] + (side <= UINT16_MAX ? (bits >> 16) * side >> 16
                                                         : (uint32_t)((uint64_t)bits * side >> 32));
        uint32_t wrapped = moved - side;
        values[i] = moved < wrapped ? moved : wrapped;
    }
}

__attribute__((always_inline)) static inline void run(const network *net, size_t length,
                                                      int64_t *values)
{
    uint32_t rows[TILE], columns[TILE];
    for (size_t i = 0; i < length; i++) {
        rows[i] = (uint32_t)dls_quotient(values[i], net->columns);
        columns[i] = (uint32_t)values[i] - rows[i] * net->columns;
    }
    for (uint32_t round = 0; round < net->rounds; round += 2) {
        shift(net->keys[round], net->rows, length, columns, rows);
        shift(net->keys[round + 1], net->columns, length, rows, columns);
    }
    for (size_t i = 0; i < length; i++)
        values[i] = (int64_t)((uint64_t)rows[i] * net->columns + columns[i]);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void run_avx2(const network *net, size_t length,
                                                     int64_t *values)
{
    run(net, length, values);
}
#endif

static void run_tile(const network *net, size_t length, int64_t *values)
{
#ifdef __x86_64__
    if (length >= 8 && __builtin_cpu_supports("avx2")) {
        run_avx2(net, length, values);
        return;
    }
#endif
    run(net, length, values);
}

void dls_permute(uint64_t count, uint64_t key, size_t length, int64_t *values)
{
    /* With two odd sides, the network could reach only the even permutations. */
    uint64_t columns = dls_min(dls_round_up((uint64_t)sqrt((double)count) + 1, 2), 1U << 31);
    network net = {.rows = (uint32_t)dls_max(2, (count + columns - 1) / columns),
                   .columns = (uint32_t)columns,
                   .rounds = count < SMALL_COUNT ? SMALL_ROUNDS : ROUNDS};
    for (uint32_t round = 0; round < net.rounds; round++)
        net.keys[round] = (uint32_t)dls_random_mix(key, round);
    for (size_t done = 0; done < length; done += TILE)
        run_tile(&net, dls_min(TILE, length - done), values + done);
    for (size_t i = 0; i < length; i++)
        while (DLS_UNLIKELY((uint64_t)values[i] >= count))
            run_tile(&net, 1, &values[i]);
}
