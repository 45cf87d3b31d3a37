/* The engine that works everywhere: each thread has one blocking read under way. */
#include <fcntl.h>
#include <sys/uio.h>

#include "io/io.h"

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

static const dls_read *begin_next(dls_io_job *job)
{
    pthread_mutex_lock(&job->lock);
    const dls_read *read = dls_io_job_take(job);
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
