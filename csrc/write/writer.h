/* Writes a store, a record at a time, in memory that does not grow with the input. One thread at a
 * time may use a writer. After a failure it refuses everything, with the same error. */
#ifndef DLS_WRITER_H
#define DLS_WRITER_H

#include "write/draft.h"
#include "write/encoder.h"

typedef struct dls_writer dls_writer;

dls_writer *dls_writer_open(const char *path, dls_destination destination,
                            bool compresses) DLS_CHECKED;
/* Discards the store unless it was committed. */
void dls_writer_free(dls_writer *writer);

/* The encoder to build each record in. */
dls_encoder *dls_writer_encoder(dls_writer *writer);

/* Adds the record in that encoder, which dls_encoder_end has accepted. `origin` and `name` are its
 * position and its name, which may be empty, in the source. */
bool dls_writer_add(dls_writer *writer, uint64_t origin, dls_bytes name) DLS_CHECKED;

typedef struct {
    dls_encoder *manifest, *metadata; /* each holds one accepted record */
    dls_bytes link_root;
    dls_shard_place shard;
} dls_commit;

bool dls_writer_commit(dls_writer *writer, dls_commit commit) DLS_CHECKED;

uint64_t dls_writer_count(const dls_writer *writer);
uint64_t dls_writer_size(const dls_writer *writer);
/* The only way to a store without a name. It stays the writer's. */
int dls_writer_descriptor(const dls_writer *writer);

#endif
