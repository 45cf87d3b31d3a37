/* Where a crop lies and how large a resize comes out, by torchvision's rules. */
#ifndef DLS_PLACE_H
#define DLS_PLACE_H

#include "ops/steps.h"

/* The step's output as a box in an input of `size` pixels. A padded crop sticks out of the input;
 * the box of any other step than a crop starts at 0. Saved checkpoints depend on these draws. */
bool dls_step_place(const dls_step *step, const int64_t *size, uint64_t key,
                    dls_box *box) DLS_CHECKED;

#endif
