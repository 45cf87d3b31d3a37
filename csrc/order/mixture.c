#include "order/mixture.h"

#include <stdbool.h>

#include "base/random.h"

static uint64_t stratum_start(const dls_fork *fork, uint64_t stratum)
{
    __uint128_t scaled = (__uint128_t)stratum * (uint64_t)fork->total_weight;
    return (uint64_t)((scaled + (uint64_t)fork->light_weight - 1) / (uint64_t)fork->light_weight);
}

/* How many of the positions before this one are the lighter branch's. */
static uint64_t light_before(const dls_mixture *mixture, int64_t number, uint64_t position,
                             bool *is_light)
{
    const dls_fork *fork = &mixture->forks[number];
    uint64_t stratum = (uint64_t)((__uint128_t)position * (uint64_t)fork->light_weight /
                                  (uint64_t)fork->total_weight);
    uint64_t start = stratum_start(fork, stratum), size = stratum_start(fork, stratum + 1) - start;
    uint64_t bits = dls_random_mix(dls_random_mix(mixture->key, (uint64_t)number), stratum);
    uint64_t chosen = start + dls_random_below(bits, size);
    *is_light = position == chosen;
    return stratum + (position > chosen);
}

uint64_t dls_mixture_source(const dls_mixture *mixture, uint64_t *position)
{
    int64_t branch = mixture->root;
    while (branch >= 0) {
        bool is_light;
        uint64_t light = light_before(mixture, branch, *position, &is_light);
        *position = is_light ? light : *position - light;
        branch = is_light ? mixture->forks[branch].light : mixture->forks[branch].heavy;
    }
    return (uint64_t)~branch;
}

static void count_below(const dls_mixture *mixture, int64_t branch, uint64_t position,
                        int64_t *counts)
{
    for (bool is_light; branch >= 0; branch = mixture->forks[branch].heavy) {
        uint64_t light = light_before(mixture, branch, position, &is_light);
        count_below(mixture, mixture->forks[branch].light, light, counts);
        position -= light;
    }
    counts[~branch] = (int64_t)position;
}

void dls_mixture_counts(const dls_mixture *mixture, uint64_t position, int64_t *counts)
{
    count_below(mixture, mixture->root, position, counts);
}
