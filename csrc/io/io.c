#include "io/io.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/file.h"

enum {
    THREADS = 64,
    MOST_OPEN = 48,
    BURST = 128,
    LARGEST_ADVICE = 1 << 20
};

/* A ring's requests can fail when their submitter exits, so rings belong to these threads too. */
static dls_pool ring_pool = {.name = "dlstore-uring", .max_threads = 8};
static dls_pool thread_pool = {.name = "dlstore-io", .max_threads = THREADS};

static atomic_bool prefers_threads;

void dls_io_read_environment(void)
{
    const char *choice = getenv("DLSTORE_IO");
    prefers_threads = choice && strcmp(choice, "threads") == 0;
}

bool dls_io_uses_uring(void)
{
    return !prefers_threads && dls_io_uring_errno() == 0;
}

/* The size of the read at `at` and of those that continue it, within about a megabyte. */
static uint64_t run_size(const dls_io_job *job, uint64_t at)
{
    const dls_read *first = &job->reads[at];
    uint64_t size = 0;
    for (; at < job->count && size < LARGEST_ADVICE; size += job->reads[at++].size)
        if (job->reads[at].fd != first->fd || job->reads[at].offset != first->offset + size)
            break;
    return size;
}

/* Whose burst is being begun. Unlike a mutex, it is not left locked in a forked child. */
static _Atomic pid_t bursting;

static void await_turn(void)
{
    for (pid_t own = getpid(); atomic_exchange(&bursting, own) == own;)
        usleep(100);
}

/* Small requests that race each other, or those of other ranks, to the disk would make it seek back
 * and forth. So the long runs of a whole burst are begun at once, in order, as large requests. */
static void begin_burst(const dls_io_job *job, uint64_t first)
{
    uint64_t end = dls_min(first + BURST, job->count);
    bool has_turn = false;
    for (uint64_t at = first, covered = 0; at < end; covered -= job->reads[at++].size) {
        const dls_read *next = &job->reads[at];
        if (covered > 0)
            continue;
        covered = run_size(job, at);
        if (next->fd < 0 || covered <= (uint64_t)2 * DLS_IO_PIECE)
            continue;
        if (!has_turn && (has_turn = !next->system.is_on_network))
            await_turn();
        (void)posix_fadvise(next->fd, (off_t)next->offset, (off_t)covered, POSIX_FADV_WILLNEED);
    }
    if (has_turn)
        bursting = 0;
}

const dls_read *dls_io_job_take(dls_io_job *job)
{
    if (job->cancelled && *job->cancelled)
        return NULL;
    uint64_t next = job->next++;
    if (next % BURST == 0)
        begin_burst(job, next);
    return next < job->count ? &job->reads[next] : NULL;
}

bool dls_io_is_regular(int fd)
{
    struct stat status;
    return fd >= 0 && DLS_SYS(fstat, fd, &status) == 0 && S_ISREG(status.st_mode);
}

uint64_t dls_io_advise(int fd, const dls_read *read)
{
    if (read->system.filling != DLS_FILL_BY_ADVICE || read->size == 0)
        return 0;
    uint64_t end = read->offset + read->size;
    for (uint64_t at = read->offset; at < end; at += DLS_IO_PIECE)
        if (posix_fadvise(fd, (off_t)at, (off_t)dls_min(end - at, DLS_IO_PIECE),
                          POSIX_FADV_WILLNEED) != 0)
            return 0;
    return read->size - 1;
}

static void run(dls_pool *pool, dls_io_job *job, dls_work work, uint64_t runs)
{
    job->work = work;
    dls_pool_start(pool, &job->work, (uint32_t)runs);
    dls_work_wait(&job->work, DLS_FOREVER);
}

void dls_io_fetch(const dls_read *reads, uint64_t count, const atomic_bool *cancelled)
{
    if (count == 0)
        return;
    dls_io_job job = {
        .reads = reads, .count = count, .cancelled = cancelled, .lock = PTHREAD_MUTEX_INITIALIZER};
    job.most_open = (uint32_t)dls_max(1, dls_min(MOST_OPEN, dls_file_budget() / 3));
    /* Advice to a server may wait for its answer, and a ring has only one thread. */
    bool would_block = reads->system.is_on_network && reads->system.filling == DLS_FILL_BY_ADVICE;
    if (dls_io_uses_uring() && !would_block)
        run(&ring_pool, &job, (dls_work){.run = dls_io_run_uring}, 1);
    if (job.next < count && !(cancelled && *cancelled))
        run(&thread_pool, &job, (dls_work){.run = dls_io_run_thread},
            dls_min(count - job.next, reads[count - 1].fd < 0 ? job.most_open : THREADS));
}
