/* The sections after the records grow while records are still being written. Spools hold them
 * meanwhile in one temporary file, so that a writer's memory does not grow with its input. */
#ifndef DLS_SPOOL_H
#define DLS_SPOOL_H

#include "base/buffer.h"
#include "write/draft.h"

typedef struct {
    const dls_draft *beside;
    int fd; /* negative until it is needed */
    uint64_t size;
} dls_spill;

/* A zeroed spool is empty. */
typedef struct {
    dls_buffer tail;
    dls_buffer blocks; /* the dls_extents of the earlier bytes in the spill file */
    uint64_t size;
} dls_spool;

typedef bool dls_sink(void *context, const void *data, uint64_t size);

bool dls_spool_put(dls_spool *spool, dls_spill *spill, const void *data, uint64_t size) DLS_CHECKED;
/* Gives all the bytes to `sink`, in order and in pieces. */
bool dls_spool_replay(const dls_spool *spool, const dls_spill *spill, dls_sink *sink,
                      void *context) DLS_CHECKED;
void dls_spool_free(dls_spool *spool);

#endif
