/* Brings many pieces of files into the page cache at once, through io_uring or else on threads.
 *
 * The bytes themselves are thrown away: readers find them cached afterwards, in any process, and
 * check them as usual. So a read that fails here is no error; its reader will meet the cause. */
#ifndef DLS_IO_H
#define DLS_IO_H

#include "base/pool.h"
#include "io/file_system.h"

typedef struct {
    int fd; /* if negative, `path` is opened for this read */
    const char *path;
    uint64_t offset, size;
    dls_file_system system;
} dls_read;

/* The largest read that every device takes as one request. */
enum {
    DLS_IO_PIECE = 128 << 10
};

/* Begins the reads in their order and returns when they have ended. Once `*cancelled`, which may
 * be NULL, is set, no more begin. */
void dls_io_fetch(const dls_read *reads, uint64_t count, const atomic_bool *cancelled);

/* 0 where io_uring works, or else the errno that it was refused with. */
int dls_io_uring_errno(void);
/* False where it is refused, or DLSTORE_IO is "threads". */
bool dls_io_uses_uring(void);

/* Call it under the GIL: getenv can crash while another thread changes the environment. */
void dls_io_read_environment(void);

/* For the engines. */
typedef struct {
    dls_work work;
    const dls_read *reads;
    uint64_t count;
    uint32_t most_open; /* files that may be open at once */
    const atomic_bool *cancelled;
    _Atomic uint64_t next;
    pthread_mutex_t lock; /* for the threads, to begin their reads in order */
} dls_io_job;

/* The next read that nobody has begun, or NULL. */
const dls_read *dls_io_job_take(dls_io_job *job);
/* Whether an opened path can be read without harm, which a pipe or a device cannot. */
bool dls_io_is_regular(int fd);
/* Begins a read by advice, where that works, even after a burst's: the kernel cuts large advice
 * short on some devices. Returns how many of its first bytes then need no reading: all but the
 * last, which is how to wait for them. */
uint64_t dls_io_advise(int fd, const dls_read *read);
/* Each leaves the reads that it could not take to the other. */
void dls_io_run_uring(dls_work *work, dls_worker *worker);
void dls_io_run_thread(dls_work *work, dls_worker *worker);

#endif
