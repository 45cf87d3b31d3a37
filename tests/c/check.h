/* All that a C test needs: main() calls RUN(test) for each test, and a failed CHECK ends the
 * program with its place and the last dls_error. */
#ifndef DLS_CHECK_H
#define DLS_CHECK_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

/* Of a test that has started none. */
#ifdef __SANITIZE_THREAD__
#define OWN_THREADS 2
#else
#define OWN_THREADS 1
#endif

__attribute__((noreturn)) static inline void check_fail(const char *file, int line,
                                                        const char *what)
{
    fflush(stdout);
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    if (dls_error_last()->kind != DLS_OK)
        fprintf(stderr, "last error: %s\n", dls_error_last()->text);
    _Exit(1);
}

static inline bool check_equal(uint64_t actual, uint64_t expected)
{
    if (actual != expected)
        fprintf(stderr, "got %" PRIu64 ", expected %" PRIu64 "\n", actual, expected);
    return actual == expected;
}

#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, #condition))
#define CHECK_EQUAL(actual, expected) CHECK(check_equal(actual, expected))
#define RUN(test) (test(), printf("ok %s\n", #test))

#endif
