/* The seam to the system. All allocation, and every system call that can fail, passes through
 * here, so that a test can make any one of them fail. */
#ifndef DLS_SYS_H
#define DLS_SYS_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "base/error.h"

/* Set by tests. Called before each operation with its name; returns 0 to let it run, or the errno
 * that it is to fail with. Refusing "whole transfer" makes the next read or write a short one.
 * It is exported, for the tests that go through Python. */
extern __attribute__((visibility("default"))) int (*dls_sys_fault)(const char *operation);

static inline bool dls_sys_refuses(const char *operation)
{
    int number = DLS_UNLIKELY(dls_sys_fault) ? dls_sys_fault(operation) : 0;
    if (number)
        errno = number;
    return number != 0;
}

/* DLS_SYS(fsync, fd) is fsync(fd), for any call that reports failure as -1 and errno. It tries
 * again after a signal, which on a network file system can interrupt even a rename. */
#define DLS_SYS(call, ...) TEMP_FAILURE_RETRY(dls_sys_refuses(#call) ? -1 : call(__VA_ARGS__))

/* These set the error when they return NULL. A size of zero is not a failure. */
void *dls_alloc(size_t size) DLS_CHECKED;
void *dls_alloc_zeroed(size_t count, size_t size) DLS_CHECKED;
void *dls_realloc(void *memory, size_t size) DLS_CHECKED;
char *dls_strdup(const char *text) DLS_CHECKED;
void dls_free(void *memory);

/* `DLS_SCOPED char *text = dls_alloc(n);` is freed when it goes out of scope. */
#define DLS_CLEANUP(function) __attribute__((cleanup(function)))
#define DLS_SCOPED DLS_CLEANUP(dls_free_at)
void dls_free_at(void *pointer_to_memory);

/* Returns a close-on-exec descriptor, or -1 with the error and errno set. */
int dls_open(const char *path, int flags) DLS_CHECKED;
/* Closes *fd unless it is negative, and sets it to -1. Fits DLS_CLEANUP. */
void dls_close(int *fd);

/* Transfer all `size` bytes, through interruptions and short counts. `path` is for the error.
 * Meeting the end of the file is DLS_CORRUPT. */
bool dls_read_at(int fd, const char *path, uint64_t offset, size_t size, void *out) DLS_CHECKED;
bool dls_write_at(int fd, const char *path, uint64_t offset, const void *data,
                  size_t size) DLS_CHECKED;

/* Monotonic nanoseconds. */
uint64_t dls_now(void);

static inline uint64_t dls_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t dls_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* `alignment` is a power of two. */
static inline uint64_t dls_round_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

#endif
