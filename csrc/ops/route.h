/* One sample's way through one chain, in three passes: forwards to draw the crops and flips,
 * backwards to find the pixels that the output depends on, and forwards again to compute those. */
#ifndef DLS_ROUTE_H
#define DLS_ROUTE_H

#include "ops/steps.h"

typedef struct dls_leg dls_leg;

typedef struct {
    const dls_chain *chain;
    dls_leg *legs;          /* one for each step */
    size_t first;           /* the steps before this one are done by decoding at a reduced scale */
    int64_t size[DLS_AXES]; /* of the output */
    /* Equal for two routes of one view if their random crops met equal sizes. */
    uint64_t signature;
    dls_box needed; /* of the input; set by dls_route_trace */
} dls_route;

bool dls_route_draw(const dls_chain *chain, const int64_t *input_size, uint64_t key,
                    dls_scratch *scratch, dls_route *route) DLS_CHECKED;

/* The largest power of two up to `limit` that the input may be reduced by without visible loss. */
int dls_route_most_reduction(const dls_route *route, int limit);

/* Sets `needed`, for an input that is reduced `reduction` times. */
void dls_route_trace(dls_route *route, int reduction);

/* Refuses a traced route on which a resize would make more than DLS_PIXEL_LIMIT pixels, as that of
 * a thin strip's shorter side can. */
bool dls_route_check(const dls_route *route) DLS_CHECKED;

/* `picture` holds what is needed, and is used up. */
bool dls_route_follow(const dls_route *route, const dls_kernels *kernels, dls_picture *picture,
                      dls_scratch *scratch, uint8_t *out) DLS_CHECKED;

#endif
