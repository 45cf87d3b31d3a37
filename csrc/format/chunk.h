/* Compressed payloads are cut into a grid of chunks, so that a patch costs only its own. */
#ifndef DLS_CHUNK_H
#define DLS_CHUNK_H

#include "base/sys.h"
#include "format/format.h"

typedef struct {
    uint32_t ndim;
    uint64_t item_size;
    const uint64_t *shape;
    uint32_t chunk_shape[DLS_MAX_DIMS];
    uint64_t across[DLS_MAX_DIMS]; /* chunks along each axis */
    uint64_t chunk_count;
} dls_grid;

/* Completes a grid from its first four members; fails if the chunk shape is not allowed. */
bool dls_grid_complete(dls_grid *grid) DLS_CHECKED;

/* Gives a chunk's box in the array, and returns its size in bytes. */
uint64_t dls_grid_box(const dls_grid *grid, uint64_t chunk, uint64_t *start, uint64_t *count);

/* Whether grouping bytes by significance applies to items of this size. */
static inline bool dls_chunk_can_shuffle(uint64_t item_size)
{
    return item_size == 2 || item_size == 4 || item_size == 8;
}

/* Returns the stored size, which is `size` where the chunk did not shrink and was copied.
 * `spare` and `out` have room for `size` bytes. */
uint64_t dls_chunk_compress(dls_codec codec, uint64_t item_size, const uint8_t *chunk,
                            uint64_t size, uint8_t *spare, uint8_t *out);

/* `spare` and `out` have room for `size` bytes. `out` may be where `stored` lies. */
bool dls_chunk_expand(dls_codec codec, uint64_t item_size, const uint8_t *stored,
                      uint64_t stored_size, uint64_t size, uint8_t *spare,
                      uint8_t *out) DLS_CHECKED;

#endif
