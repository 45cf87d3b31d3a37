/* The engine that works everywhere: each thread has one blocking read under way. */
#include <fcntl.h>
#include <sys/uio.h>

#include "io/io.h"

enum {
    SINK_SIZE = 16 << 10,
    SINK_TURNS = 64,
    BURST = 128,
    LARGEST_ADVICE = 1 << 20
};

/* One small sink, named many times over, takes a large read without using its memory. */
static void read_away(int fd, uint64_t offset, uint64_t size)
{
    char sink[SINK_SIZE];
    while (size > 0) {
        struct iovec parts[SINK_TURNS];
        int count = 0;
        for (uint64_t left = size; left > 0 && count < SINK_TURNS; left -= parts[count++].iov_len)
            parts[count] = (struct iovec){sink, dls_min(left, SINK_SIZE)};
        ssize_t got = DLS_SYS(preadv, fd, parts, count, (off_t)offset);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return;
        offset += (uint64_t)got;
        size -= (uint64_t)got;
    }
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

/* Threads that raced each other, or those of other ranks, to the disk would make it seek back and
 * forth. So one of them begins the runs of a whole burst, in order, as large requests. */
static const dls_read *begin_next(dls_io_job *job)
{
    pthread_mutex_lock(&job->lock);
    const dls_read *read = dls_io_job_take(job);
    uint64_t first = read ? (uint64_t)(read - job->reads) : job->count;
    uint64_t end = first % BURST == 0 ? dls_min(first + BURST, job->count) : first;
    for (uint64_t at = first, covered = 0; at < end; covered -= job->reads[at++].size) {
        const dls_read *next = &job->reads[at];
        if (covered > 0)
            continue;
        covered = run_size(job, at);
        if (next->fd >= 0 && covered > (uint64_t)2 * DLS_IO_PIECE)
            (void)posix_fadvise(next->fd, (off_t)next->offset, (off_t)covered, POSIX_FADV_WILLNEED);
    }
    pthread_mutex_unlock(&job->lock);
    return read;
}

void dls_io_run_thread(dls_work *work, dls_worker *worker)
{
    (void)worker;
    for (const dls_read *read; (read = begin_next((dls_io_job *)work));) {
        DLS_CLEANUP(dls_close)
        int opened = read->fd < 0 ? dls_open(read->path, O_RDONLY | O_NONBLOCK) : -1;
        if (read->fd < 0 && !dls_io_is_regular(opened))
            continue;
        int fd = read->fd < 0 ? opened : read->fd;
        uint64_t advised = dls_io_advise(fd, read);
        read_away(fd, read->offset + advised, read->size - advised);
    }
}
