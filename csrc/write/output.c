#include "write/output.h"

#include <fcntl.h>

#include "format/checksum.h"
#include "format/header.h"

/* Aligned 2 MiB writes let the page cache use large pages, which later map and read faster.
 * A shuffle keeps many temporary stores open at once, so theirs are smaller. */
enum {
    BUFFER_SIZE = 2 << 20,
    TEMPORARY_BUFFER_SIZE = 256 << 10
};

static const uint8_t zeros[DLS_PAGE];

bool dls_output_open(const char *path, dls_destination destination, dls_output *output)
{
    *output = (dls_output){.spill = {.beside = &output->draft, .fd = -1}};
    if (!dls_draft_open(path, destination, &output->draft))
        return false;
    output->capacity = dls_draft_is_durable(&output->draft) ? BUFFER_SIZE : TEMPORARY_BUFFER_SIZE;
    output->buffer = dls_alloc(output->capacity);
    return output->buffer && dls_output_put(output, zeros, sizeof(dls_header));
}

void dls_output_close(dls_output *output)
{
    dls_draft_close(&output->draft);
    dls_close(&output->spill.fd);
    dls_spool_free(&output->checksums);
    dls_free(output->buffer);
    output->buffer = NULL;
}

static bool write_through(void *context, const void *data, uint64_t size)
{
    dls_output *output = context;
    output->written += size;
    return dls_write_at(output->draft.fd, output->draft.path, output->written - size, data, size);
}

/* The buffer holds whole pages. */
static bool flush(dls_output *output)
{
    uint64_t start = output->written, size = output->buffered;
    for (uint64_t at = start ? 0 : sizeof(dls_header); at < size; at += DLS_PAGE) {
        uint64_t checksum = dls_checksum_page(output->buffer + at, (start + at) / DLS_PAGE);
        dls_checksum_chain(output->digest, checksum);
        if (!dls_spool_put(&output->checksums, &output->spill, &checksum, sizeof(uint32_t)))
            return false;
    }
    output->buffered = 0;
    if (!write_through(output, output->buffer, size))
        return false;
    /* The disk can work while the source is read, and the final sync has little left to do. */
    if (dls_draft_is_durable(&output->draft))
        (void)DLS_SYS(sync_file_range, output->draft.fd, (off_t)start, (off_t)size,
                      SYNC_FILE_RANGE_WRITE);
    return true;
}

bool dls_output_put(dls_output *output, const void *data, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        uint64_t piece = dls_min(size - done, output->capacity - output->buffered);
        memcpy(output->buffer + output->buffered, (const uint8_t *)data + done, piece);
        output->buffered += piece;
        done += piece;
        if (output->buffered == output->capacity && !flush(output))
            return false;
    }
    return true;
}

static bool put_piece(void *output, const void *data, uint64_t size)
{
    return dls_output_put(output, data, size);
}

bool dls_output_put_spool(dls_output *output, const dls_spool *spool)
{
    return dls_spool_replay(spool, &output->spill, put_piece, output);
}

bool dls_output_align(dls_output *output, uint64_t alignment)
{
    return dls_output_put(output, zeros, -dls_output_position(output) & (alignment - 1));
}

bool dls_output_commit(dls_output *output, dls_header *header,
                       dls_extent sections[DLS_SECTION_COUNT])
{
    if (!dls_output_align(output, DLS_PAGE) || !flush(output))
        return false;
    sections[DLS_CHECKSUMS] = (dls_extent){output->written, output->checksums.size};
    if (!dls_spool_replay(&output->checksums, &output->spill, write_through, output))
        return false;
    header->file_size = output->written;
    memcpy(header->digest, output->digest, sizeof header->digest);
    dls_header_seal(header, sections);
    /* The header comes last: until now, the file could not pass for a store. */
    return dls_write_at(output->draft.fd, output->draft.path, 0, header, sizeof *header) &&
           dls_draft_publish(&output->draft);
}
