/* Which source gives each sample of a mixture, as a function of its position. Saved checkpoints
 * depend on every value.
 *
 * The sources are the leaves of a tree. A fork cuts its positions into equal strata, and gives one
 * at random in each to its lighter branch. So in any run a branch is within two of its share, and
 * yet a rank that takes every nth position gets no pattern. */
#ifndef DLS_MIXTURE_H
#define DLS_MIXTURE_H

#include <stddef.h>
#include <stdint.h>

/* A branch is the number of an earlier fork, or ~n for source n. */
typedef struct {
    int64_t light_weight, total_weight, light, heavy;
} dls_fork;

typedef struct {
    const dls_fork *forks;
    int64_t root;
    uint64_t key;
} dls_mixture;

/* Returns the source, and makes *position the number of samples that it has given before. */
uint64_t dls_mixture_source(const dls_mixture *mixture, uint64_t *position);

/* Sets how many samples each source in the tree has given before the position. */
void dls_mixture_counts(const dls_mixture *mixture, uint64_t position, int64_t *counts);

#endif
