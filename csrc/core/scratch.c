#include "core/scratch.h"

enum {
    ALIGNMENT = 64,
    SMALLEST_BLOCK = 2 << 10,
    LARGEST_KEPT = 128 << 20, /* one huge record must not pin its memory for good */
};

struct dls_scratch_block {
    dls_scratch_block *older;
    uint8_t *start;
    size_t size;
};

static bool grow(dls_scratch *scratch, size_t size)
{
    size_t doubled = scratch->block ? dls_min(2 * scratch->block->size, LARGEST_KEPT) : 0;
    size = dls_max(dls_max(size, doubled), SMALLEST_BLOCK);
    dls_scratch_block *block = dls_alloc(sizeof *block + ALIGNMENT + size);
    if (!block)
        return false;
    uint8_t *start = (uint8_t *)(block + 1);
    *block = (dls_scratch_block){scratch->block, start + (-(uintptr_t)start % ALIGNMENT), size};
    *scratch = (dls_scratch){block, 0};
    return true;
}

void *dls_scratch_take(dls_scratch *scratch, size_t size)
{
    if (size > SIZE_MAX / 4) {
        dls_error_set(DLS_NO_MEMORY, "out of memory");
        return NULL;
    }
    size = dls_round_up(size, ALIGNMENT) + ALIGNMENT;
    if ((!scratch->block || size > scratch->block->size - scratch->used) && !grow(scratch, size))
        return NULL;
    scratch->used += size;
    return scratch->block->start + scratch->used - size;
}

static void free_blocks(dls_scratch_block **first)
{
    while (*first) {
        dls_scratch_block *block = *first;
        *first = block->older;
        dls_free(block);
    }
}

void dls_scratch_reset(dls_scratch *scratch)
{
    if (scratch->block)
        free_blocks(scratch->block->size > LARGEST_KEPT ? &scratch->block : &scratch->block->older);
    scratch->used = 0;
}

void dls_scratch_free(dls_scratch *scratch)
{
    free_blocks(&scratch->block);
    scratch->used = 0;
}
