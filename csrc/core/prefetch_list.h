/* A list of dls_reads, in a buffer, that are made without asking what is cached. */
#ifndef DLS_PREFETCH_LIST_H
#define DLS_PREFETCH_LIST_H

#include "core/buffer.h"
#include "core/file.h"

/* Adds some bytes of a store, and their checksums if those are still to be used. */
void dls_reads_add(dls_buffer *reads, const dls_file *file, dls_extent bytes);

/* Sorts the reads into disk order, joins neighbours and cuts them into pieces. Returns the bytes.
 */
uint64_t dls_reads_arrange(dls_buffer *reads);

#endif
