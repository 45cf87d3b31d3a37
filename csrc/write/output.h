/* The stream of bytes that becomes a store. It checksums each page on its way to the draft. */
#ifndef DLS_OUTPUT_H
#define DLS_OUTPUT_H

#include "format/format.h"
#include "write/spool.h"

typedef struct {
    dls_draft draft;
    dls_spill spill;
    dls_spool checksums;
    uint8_t digest[16];
    uint8_t *buffer;
    uint64_t capacity, buffered, written;
} dls_output;

/* Starts after the header's page. The output must not move; close it even if this fails. */
bool dls_output_open(const char *path, dls_destination destination, dls_output *output) DLS_CHECKED;
void dls_output_close(dls_output *output);

bool dls_output_put(dls_output *output, const void *data, uint64_t size) DLS_CHECKED;
bool dls_output_put_spool(dls_output *output, const dls_spool *spool) DLS_CHECKED;
/* Pads with zeros to a multiple of `alignment`, which is at most a page. */
bool dls_output_align(dls_output *output, uint64_t alignment) DLS_CHECKED;

/* Adds the checksums, completes the header and writes it, then publishes the draft. */
bool dls_output_commit(dls_output *output, dls_header *header,
                       dls_extent sections[DLS_SECTION_COUNT]) DLS_CHECKED;

static inline uint64_t dls_output_position(const dls_output *output)
{
    return output->written + output->buffered;
}

#endif
