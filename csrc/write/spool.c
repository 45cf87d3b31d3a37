#include "write/spool.h"

#include "format/format.h"

enum {
    BLOCK_SIZE = 64 << 10
};

static bool spill_tail(dls_spool *spool, dls_spill *spill)
{
    if (spill->fd < 0 && (spill->fd = dls_draft_open_spare(spill->beside)) < 0)
        return false;
    dls_extent block = {spill->size, spool->tail.size};
    if (!dls_write_at(spill->fd, spill->beside->path, block.offset, spool->tail.data, block.size))
        return false;
    spill->size += block.size;
    dls_buffer_clear(&spool->tail);
    dls_buffer_put(&spool->blocks, &block, sizeof block);
    return !spool->blocks.failed;
}

bool dls_spool_put(dls_spool *spool, dls_spill *spill, const void *data, uint64_t size)
{
    dls_buffer_put(&spool->tail, data, size);
    spool->size += size;
    return !spool->tail.failed && (spool->tail.size < BLOCK_SIZE || spill_tail(spool, spill));
}

bool dls_spool_replay(const dls_spool *spool, const dls_spill *spill, dls_sink *sink, void *context)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer bytes = {0};
    for (uint64_t i = 0; i < DLS_COUNT(dls_extent, &spool->blocks); i++) {
        dls_extent block = DLS_ITEMS(dls_extent, &spool->blocks)[i];
        if (!dls_buffer_reserve(&bytes, block.size) ||
            !dls_read_at(spill->fd, spill->beside->path, block.offset, block.size, bytes.data) ||
            !sink(context, bytes.data, block.size))
            return false;
    }
    return sink(context, dls_buffer_bytes(&spool->tail).data, spool->tail.size);
}

void dls_spool_free(dls_spool *spool)
{
    dls_buffer_free(&spool->tail);
    dls_buffer_free(&spool->blocks);
    spool->size = 0;
}
