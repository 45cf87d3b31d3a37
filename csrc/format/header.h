/* The first page of a store. */
#ifndef DLS_HEADER_H
#define DLS_HEADER_H

#include "base/error.h"
#include "format/format.h"

extern const char *const dls_section_names[DLS_SECTION_COUNT];

/* Checks a header, of which a short file fills only the start, and finds the sections. Each that
 * it gives lies inside the checksummed part of the file; an absent one is all zero. */
bool dls_header_parse(const dls_header *header, uint64_t file_size,
                      dls_extent sections[DLS_SECTION_COUNT]) DLS_CHECKED;

/* Fills in the magic, the version, the sections that are present and the checksum. */
void dls_header_seal(dls_header *header, const dls_extent sections[DLS_SECTION_COUNT]);

#endif
