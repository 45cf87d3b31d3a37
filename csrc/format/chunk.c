#include "format/chunk.h"

#include <lz4.h>

#include "base/cursor.h"

bool dls_grid_complete(dls_grid *grid)
{
    uint64_t size = grid->item_size;
    grid->chunk_count = 1;
    for (uint32_t axis = 0; axis < grid->ndim && size <= DLS_MAX_CHUNK; axis++) {
        uint64_t side = grid->chunk_shape[axis];
        if (side == 0 || side > grid->shape[axis])
            return dls_fail_malformed("a chunk does not fit its array");
        size *= side;
        grid->across[axis] = (grid->shape[axis] + side - 1) / side;
        grid->chunk_count *= grid->across[axis];
    }
    return (size > 0 && size <= DLS_MAX_CHUNK) || dls_fail_malformed("a chunk is too large");
}

uint64_t dls_grid_box(const dls_grid *grid, uint64_t chunk, uint64_t *start, uint64_t *count)
{
    uint64_t size = grid->item_size;
    for (uint32_t axis = grid->ndim; axis-- > 0; chunk /= grid->across[axis]) {
        start[axis] = chunk % grid->across[axis] * grid->chunk_shape[axis];
        count[axis] = dls_min(grid->chunk_shape[axis], grid->shape[axis] - start[axis]);
        size *= count[axis];
    }
    return size;
}

/* Inlined with a constant width, these loops become vector code. */
static inline void group_bytes(const uint8_t *restrict items, uint64_t count, uint64_t width,
                               uint8_t *restrict planes)
{
    for (uint64_t byte = 0; byte < width; byte++)
        for (uint64_t i = 0; i < count; i++)
            planes[byte * count + i] = items[i * width + byte];
}

static inline void ungroup_bytes(const uint8_t *restrict planes, uint64_t count, uint64_t width,
                                 uint8_t *restrict items)
{
    for (uint64_t i = 0; i < count; i++)
        for (uint64_t byte = 0; byte < width; byte++)
            items[i * width + byte] = planes[byte * count + i];
}

#define FOR_WIDTH(function, width, from, size, to)                                                 \
    ((width) == 2   ? function(from, (size) / 2, 2, to)                                            \
     : (width) == 4 ? function(from, (size) / 4, 4, to)                                            \
                    : function(from, (size) / 8, 8, to))

uint64_t dls_chunk_compress(dls_codec codec, uint64_t item_size, const uint8_t *chunk,
                            uint64_t size, uint8_t *spare, uint8_t *out)
{
    if (codec == DLS_SHUFFLED_LZ4)
        FOR_WIDTH(group_bytes, item_size, chunk, size, spare);
    const uint8_t *input = codec == DLS_SHUFFLED_LZ4 ? spare : chunk;
    int stored = LZ4_compress_default((const char *)input, (char *)out, (int)size, (int)size - 1);
    if (stored > 0)
        return (uint64_t)stored;
    memcpy(out, chunk, size);
    return size;
}

bool dls_chunk_expand(dls_codec codec, uint64_t item_size, const uint8_t *stored,
                      uint64_t stored_size, uint64_t size, uint8_t *spare, uint8_t *out)
{
    if (stored_size == size) {
        memmove(out, stored, size);
        return true;
    }
    if (codec == DLS_SHUFFLED_LZ4 && !dls_chunk_can_shuffle(item_size))
        return dls_fail_malformed("items of this size are never shuffled");
    uint8_t *expanded = codec == DLS_SHUFFLED_LZ4 || out == stored ? spare : out;
    if (LZ4_decompress_safe((const char *)stored, (char *)expanded, (int)stored_size, (int)size) !=
        (int)size)
        return dls_fail_malformed("compressed data does not expand to its size");
    if (codec == DLS_SHUFFLED_LZ4)
        FOR_WIDTH(ungroup_bytes, item_size, spare, size, out);
    else if (expanded != out)
        memcpy(out, expanded, size);
    return true;
}
