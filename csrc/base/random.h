/* Counter-based randomness: a draw is a pure function of its key, on every machine. Saved
 * checkpoints depend on these values, so they never change. */
#ifndef DLS_RANDOM_H
#define DLS_RANDOM_H

#include <stdint.h>

/* Derives a new key from a key and a number, with SplitMix64's mixing function. */
static inline uint64_t dls_random_mix(uint64_t key, uint64_t number)
{
    uint64_t x = key + (number + 1) * 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
}

/* Turn 64 random bits into a number in [0, bound) or in [0, 1). */
static inline uint64_t dls_random_below(uint64_t bits, uint64_t bound)
{
    return (uint64_t)(((__uint128_t)bits * bound) >> 64);
}

static inline double dls_random_unit(uint64_t bits)
{
    return (double)(bits >> 11) * 0x1p-53;
}

#endif
