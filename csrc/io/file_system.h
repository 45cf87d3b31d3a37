/* What reading has to know of the file system that a file lies on. */
#ifndef DLS_FILE_SYSTEM_H
#define DLS_FILE_SYSTEM_H

#include "base/sys.h"

/* How bytes get into the cache ahead of their reader. */
typedef enum {
    DLS_FILL_BY_READING, /* the page cache; see dls_ranges_hold */
    DLS_FILL_BY_ADVICE,  /* the page cache, without a copy */
    DLS_FILL_OWN_CACHE,  /* by reading too, into a cache with rules of its own */
    DLS_FILL_NOTHING,    /* there is no cache, so the reader would fetch them again */
} dls_filling;

typedef struct {
    bool is_in_memory;
    bool is_on_network; /* so a page fault can become SIGBUS because of another machine */
    dls_filling filling;
} dls_file_system;

/* On failure errno says why. */
bool dls_file_system_of(int fd, dls_file_system *found) DLS_CHECKED;

#endif
