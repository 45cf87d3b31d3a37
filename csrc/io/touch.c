/* Pages that are spliced into a pipe, and from there to /dev/null, move only by reference. */
#include "io/touch.h"

#include <fcntl.h>

typedef struct {
    int pipe[2], null;
} drain;

static void drain_close(drain *drain)
{
    dls_close(&drain->pipe[0]);
    dls_close(&drain->pipe[1]);
    dls_close(&drain->null);
}

/* False if the pipe may not be empty, since the next splice could then wait for ever. */
static bool touch(const drain *drain, int fd, const dls_read *read)
{
    for (off_t at = (off_t)read->offset, end = at + (off_t)read->size; at < end;) {
        ssize_t count = DLS_SYS(splice, fd, &at, drain->pipe[1], NULL, (size_t)(end - at), 0);
        if (count <= 0)
            break;
        if (DLS_SYS(splice, drain->pipe[0], NULL, drain->null, NULL, (size_t)count, 0) != count)
            return false;
    }
    return true;
}

void dls_touch_twice(const dls_read *reads, uint64_t count, const atomic_bool *cancelled)
{
    DLS_CLEANUP(drain_close) drain drain = {{-1, -1}, -1};
    if (count == 0 || DLS_SYS(pipe2, drain.pipe, O_CLOEXEC) < 0 ||
        (drain.null = dls_open("/dev/null", O_WRONLY)) < 0)
        return;
    (void)DLS_SYS(fcntl, drain.pipe[1], F_SETPIPE_SZ, DLS_IO_PIECE);
    for (const dls_read *read = reads; read < reads + count && !(cancelled && *cancelled); read++) {
        DLS_CLEANUP(dls_close)
        int opened = read->fd < 0 ? dls_open(read->path, O_RDONLY | O_NONBLOCK) : -1;
        for (int use = 0; use < 2 && (read->fd >= 0 || dls_io_is_regular(opened)); use++)
            if (!touch(&drain, read->fd < 0 ? opened : read->fd, read))
                return;
    }
}
