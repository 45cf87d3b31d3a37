/* A list of the bytes that will be needed soon, and fetching those that are not cached. All of it
 * is a hint: when memory or anything else fails, less is fetched and nothing is reported. */
#ifndef DLS_RANGES_H
#define DLS_RANGES_H

#include "base/buffer.h"
#include "io/file.h"
#include "io/io.h"

/* A zeroed list is empty. */
typedef struct dls_ranges {
    dls_buffer ranges;
} dls_ranges;

/* Adds some bytes of a store, and their checksums if those are still to be used. */
void dls_ranges_add(dls_ranges *ranges, const dls_file *file, dls_extent bytes);
void dls_ranges_free(dls_ranges *ranges);

/* Sorts the ranges into disk order, merges neighbours, fetches what is missing and empties the
 * list. Returns the bytes fetched. `cancelled` may be NULL. */
uint64_t dls_ranges_fetch(dls_ranges *ranges, const atomic_bool *cancelled);

/* The same, for bytes that will not be used for a while. When memory is short, Linux first evicts
 * the pages that were used only once. Those are the ones read ahead, while the records that a
 * reader is done with have been used twice, and stay. So this uses each page twice, and then the
 * oldest go first. Without `probes`, it takes everything for missing. Ranges that lie densely
 * are read in one sweep instead, gaps included. */
uint64_t dls_ranges_hold(dls_ranges *ranges, bool probes, const atomic_bool *cancelled);

/* Whether there is nothing to fetch. Empties the list. */
bool dls_ranges_are_cached(dls_ranges *ranges);

/* Whether all these bytes seem to be in the page cache. Costs about one system call. */
bool dls_range_is_cached(const dls_file *file, dls_extent bytes);
/* The same for the start of any file. */
bool dls_path_is_cached(const char *path);
dls_file_system dls_path_system(const char *path);

/* The read that brings these bytes of a local file into its cache. */
dls_read dls_read_of(const dls_file *file, uint64_t offset, uint64_t size);

#endif
