/* A store's file: mapped, read, or on a server. No byte leaves here before its page has passed its
 * checksum. Callers keep offsets inside the checksummed part. Any number of threads may read at
 * once. */
#ifndef DLS_FILE_H
#define DLS_FILE_H

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/scratch.h"
#include "io/file_system.h"
#include "remote/session.h"

typedef enum {
    DLS_ACCESS_AUTO,
    DLS_ACCESS_MMAP,
    DLS_ACCESS_READ
} dls_access;

typedef struct {
    const uint8_t *map;        /* NULL when the file is read instead */
    _Atomic uint64_t *checked; /* a bit for each page; forked processes share it */
    uint64_t checksums;        /* where they start, and so where the pages end */
    char *path;
    int fd; /* negative once descriptors ran short; the path is then opened for each use */
    uint64_t size, inode;
    int64_t modified_ns;
    uint64_t header_checksum; /* as it was at opening */
    bool verifies, is_unnamed, mincore_works;
    bool is_sealed; /* in memory and unchangeable; it is mapped if it has no descriptor */
    dls_file_system system;
    /* For a file on a server; see remote_file.h. */
    dls_remote_object *object;
    dls_buffer opening;
    uint64_t opening_offset;
} dls_file;

/* Opens `path` or, if `fd` is not negative, a copy of that descriptor. Only dls_file_read_raw
 * works until dls_file_begin. Close the file even if these fail. */
bool dls_file_open(const char *path, int fd, dls_file *file) DLS_CHECKED;
bool dls_file_begin(dls_file *file, uint64_t checksums, dls_access access,
                    bool verifies) DLS_CHECKED;
void dls_file_close(dls_file *file);

/* Descriptors that stores may keep open between them, and a limit to scale others by. */
uint64_t dls_file_budget(void);

/* No checksums, no mapping. */
bool dls_file_read_raw(const dls_file *file, uint64_t offset, uint64_t size, void *out) DLS_CHECKED;
bool dls_file_read(const dls_file *file, uint64_t offset, uint64_t size, void *out) DLS_CHECKED;

/* dls_file_read in two halves, so that many reads share the system call which shows that the file
 * is still the same store. Their bytes count only once that has succeeded. */
bool dls_file_read_unconfirmed(const dls_file *file, uint64_t offset, uint64_t size,
                               void *out) DLS_CHECKED;
bool dls_file_confirm(const dls_file *file) DLS_CHECKED;

/* Reads whole pages afresh, whatever is known of them, and tells which are sound. */
bool dls_file_recheck(const dls_file *file, uint64_t first_page, uint64_t page_count,
                      bool *sound) DLS_CHECKED;

/* Where the checksums of some bytes lie. */
dls_extent dls_file_checksums_of(const dls_file *file, dls_extent bytes);

bool dls_page_check(const uint8_t *page, uint64_t number, const void *checksum) DLS_CHECKED;

bool dls_file_pages_are_checked(const dls_file *file, uint64_t first, uint64_t last);
bool dls_file_check_mapped(const dls_file *file, uint64_t offset, uint64_t size) DLS_CHECKED;

static inline int64_t dls_modified_ns(const struct stat *status)
{
    return (int64_t)((uint64_t)status->st_mtim.tv_sec * 1000000000 +
                     (uint64_t)status->st_mtim.tv_nsec);
}

static inline bool dls_file_page_is_checked(const dls_file *file, uint64_t page)
{
    return atomic_load_explicit(&file->checked[page / 64], memory_order_relaxed) >> page % 64 & 1;
}

static inline bool dls_file_is_checked(const dls_file *file, uint64_t offset, uint64_t size)
{
    if (size == 0)
        return true;
    uint64_t first = offset / DLS_PAGE, last = (offset + size - 1) / DLS_PAGE;
    if (last - first > 1)
        return dls_file_pages_are_checked(file, first, last);
    return dls_file_page_is_checked(file, first) & (int)dls_file_page_is_checked(file, last);
}

/* The bytes in the mapping or, without one, read into `spare`. */
DLS_CHECKED static inline const uint8_t *dls_file_peek(const dls_file *file, uint64_t offset,
                                                       uint64_t size, void *spare)
{
    if (!file->map)
        return spare && dls_file_read(file, offset, size, spare) ? spare : NULL;
    if (dls_file_is_checked(file, offset, size) || dls_file_check_mapped(file, offset, size))
        return file->map + offset;
    return NULL;
}

/* The bytes in the mapping or, without one, read into `scratch`. */
DLS_CHECKED static inline const uint8_t *dls_file_view(const dls_file *file, uint64_t offset,
                                                       uint64_t size, dls_scratch *scratch)
{
    return dls_file_peek(file, offset, size, file->map ? NULL : dls_scratch_take(scratch, size));
}

#endif
