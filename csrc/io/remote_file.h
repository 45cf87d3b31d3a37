/* The part of a dls_file that lies on a server. Its pages come through the cache, which may lose
 * them and fetch them again, so they are checked each time that they are read. */
#ifndef DLS_REMOTE_FILE_H
#define DLS_REMOTE_FILE_H

#include "io/file.h"
#include "remote/fetch.h"

/* What is at hand before any page is read. */
typedef struct dls_remote_store {
    dls_remote_object *object;
    dls_bytes header;  /* the object's first page, without the zeros before its checksum */
    dls_bytes opening; /* empty, or the bytes from its layouts on, which need no check */
    uint64_t salt;     /* tells apart in the cache what the header might not */
} dls_remote_store;

/* In place of dls_file_open. It copies what it is given, and fills in the header. */
bool dls_remote_open(const dls_remote_store *store, dls_file *file, dls_header *header) DLS_CHECKED;
/* Once the header has been parsed. */
void dls_remote_begin(dls_file *file, const dls_extent *sections);

bool dls_remote_read(const dls_file *file, uint64_t offset, uint64_t size, void *out) DLS_CHECKED;

/* Fetches pages and their checksums, whatever the cache has. */
bool dls_remote_read_afresh(const dls_file *file, uint64_t first, uint64_t count, uint8_t *pages,
                            uint32_t *sums) DLS_CHECKED;

/* Appends dls_pieces for the pages of [start, end) that the cache lacks, and returns their size. A
 * piece that begins shortly after the last in the list is joined to it. */
uint64_t dls_remote_plan(const dls_file *file, uint64_t start, uint64_t end, dls_buffer *pieces);

#endif
