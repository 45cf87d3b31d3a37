/* The one error type. A function that can fail returns false, or NULL, and describes the failure
 * in a slot that belongs to the calling thread, as errno does. */
#ifndef DLS_ERROR_H
#define DLS_ERROR_H

#include <stdbool.h>
#include <stdint.h>

#define DLS_CHECKED __attribute__((warn_unused_result))
#define DLS_PRINTF(format_at) __attribute__((cold, format(printf, format_at, format_at + 1)))
#define DLS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

typedef enum {
    DLS_OK,
    DLS_NO_MEMORY,
    DLS_SYSTEM,  /* a system call failed: `number` is its errno and `text` the path */
    DLS_FORMAT,  /* not a store, or not one that this version reads */
    DLS_CORRUPT, /* damaged data */
    DLS_VALUE,   /* the caller asked for something impossible */
    DLS_INDEX,
    DLS_REMOTE, /* a server refused or failed: `number` is the nearest errno */
} dls_error_kind;

typedef struct {
    dls_error_kind kind;
    int number;
    int64_t index;   /* of the record at fault, in the view that was being read; or -1 */
    char text[4608]; /* room for the longest path and a sentence */
} dls_error;

/* The calling thread's last failure. Copy it to carry it to another thread. */
dls_error *dls_error_last(void);

void dls_error_set(dls_error_kind kind, const char *format, ...) DLS_PRINTF(2);
void dls_error_set_system(int number, const char *path) __attribute__((cold));

/* Puts "place: " before the last failure's text. System, remote and memory failures stay as they
 * are. */
void dls_error_add_place(const char *format, ...) DLS_PRINTF(1);

/* For `return dls_fail(...)`. Macros, so that compilers and analysers see the false. */
#define dls_fail(...) (dls_error_set(__VA_ARGS__), false)
#define dls_fail_system(number, path) (dls_error_set_system(number, path), false)
#define dls_fail_remote(errno_, ...)                                                               \
    (dls_error_set(DLS_REMOTE, __VA_ARGS__), dls_error_last()->number = (errno_), false)
#define dls_fail_at(...) (dls_error_add_place(__VA_ARGS__), false)

#endif
