/* The engine that works everywhere: each thread has one blocking read under way. */
#include <fcntl.h>
#include <sys/uio.h>

#include "core/io.h"

enum {
    SINK_SIZE = 16 << 10,
    SINK_TURNS = 64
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

/* Threads that raced each other to the disk would make it seek back and forth. */
static const dls_read *begin_next(dls_io_job *job)
{
    pthread_mutex_lock(&job->turn);
    const dls_read *read = dls_io_job_take(job);
    if (read && read->fd >= 0 && read->size > 0)
        (void)posix_fadvise(read->fd, (off_t)read->offset, (off_t)dls_min(read->size, DLS_IO_PIECE),
                            POSIX_FADV_WILLNEED);
    pthread_mutex_unlock(&job->turn);
    return read;
}

void dls_io_run_thread(dls_work *work, dls_worker *worker)
{
    (void)worker;
    for (const dls_read *read; (read = begin_next((dls_io_job *)work));) {
        DLS_CLEANUP(dls_close)
        int opened = read->fd < 0 ? dls_open(read->path, O_RDONLY | O_NONBLOCK) : -1;
        if (read->fd >= 0 || opened >= 0)
            read_away(read->fd < 0 ? opened : read->fd, read->offset, read->size);
    }
}
