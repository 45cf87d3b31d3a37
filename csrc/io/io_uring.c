/* The io_uring engine: one thread keeps a queue of opens and reads full. */
#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include "io/io.h"

enum {
    DEPTH = 128,
    SINK_SIZE = 1 << 20
};

typedef struct {
    const dls_read *read;
    int fd; /* negative while the file is being opened */
    uint64_t done;
} request;

typedef struct {
    struct io_uring uring;
    bool is_broken;
    request requests[DEPTH];
    request *unused[DEPTH];
    unsigned unused_count, open_files;
    char sink[SINK_SIZE]; /* every read lands here; nobody looks */
} ring;

/* A new ring may get the address of one that has ended. liburing maps them with raw system calls,
 * which ThreadSanitizer cannot see, so this counter shows it that the old one came first. */
static _Atomic unsigned rings_alive;

static int set_up(unsigned depth, struct io_uring *uring)
{
    int refusal = dls_sys_refuses("io_uring_setup") ? errno : -io_uring_queue_init(depth, uring, 0);
    rings_alive += refusal == 0;
    return refusal;
}

static void tear_down(struct io_uring *uring)
{
    rings_alive--;
    io_uring_queue_exit(uring);
}

static int probe(void)
{
    struct io_uring uring;
    int refusal = set_up(1, &uring);
    if (refusal)
        return refusal;
    struct io_uring_probe *opcodes = io_uring_get_probe_ring(&uring);
    if (!opcodes || !io_uring_opcode_supported(opcodes, IORING_OP_READ) ||
        !io_uring_opcode_supported(opcodes, IORING_OP_OPENAT))
        refusal = EOPNOTSUPP;
    io_uring_free_probe(opcodes);
    /* A seccomp filter may allow making a ring and yet refuse its use. */
    io_uring_prep_nop(io_uring_get_sqe(&uring));
    int submitted = io_uring_submit_and_wait(&uring, 1);
    if (!refusal && submitted < 0 && submitted != -EINTR)
        refusal = -submitted;
    tear_down(&uring);
    return refusal;
}

int dls_io_uring_errno(void)
{
    /* A child may live under other rules than its parent, so each process asks for itself. */
    static _Atomic pid_t asked_by;
    static _Atomic int refusal;
    if (asked_by != getpid()) {
        refusal = probe();
        asked_by = getpid();
    }
    return refusal;
}

static void ring_free(void *state)
{
    ring *ring = state;
    tear_down(&ring->uring);
    /* Reads that could not be awaited may still land in the sink. */
    if (ring->unused_count == DEPTH)
        dls_free(ring);
}

static ring *ring_new(void)
{
    ring *ring = dls_alloc(sizeof *ring);
    if (!ring || set_up(DEPTH, &ring->uring) != 0) {
        dls_free(ring);
        return NULL;
    }
    (void)io_uring_ring_dontfork(&ring->uring);
    /* Cold opens run on kernel threads, of which a small machine would allow too few. */
    unsigned kernel_threads[2] = {DEPTH / 2, 0};
    (void)io_uring_register_iowq_max_workers(&ring->uring, kernel_threads);
    ring->is_broken = false;
    ring->open_files = 0;
    for (ring->unused_count = 0; ring->unused_count < DEPTH; ring->unused_count++)
        ring->unused[ring->unused_count] = &ring->requests[ring->unused_count];
    return ring;
}

/* There is an entry for every request, so the queue always has room. */
static void queue_step(ring *ring, request *request)
{
    const dls_read *read = request->read;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    /* The ring's own advice runs on the kernel's threads, which would lose the order. */
    if (request->fd >= 0 && request->done == 0)
        request->done = dls_io_advise(request->fd, read);
    if (request->fd < 0)
        io_uring_prep_openat(entry, AT_FDCWD, read->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0);
    else
        io_uring_prep_read(entry, request->fd, ring->sink,
                           (unsigned)dls_min(read->size - request->done, SINK_SIZE),
                           read->offset + request->done);
    io_uring_sqe_set_data(entry, request);
}

static void begin_requests(ring *ring, dls_io_job *job)
{
    const dls_read *read;
    while (ring->unused_count > 0 && ring->open_files < job->most_open &&
           (read = dls_io_job_take(job))) {
        request *next = ring->unused[--ring->unused_count];
        *next = (request){read, read->fd, 0};
        ring->open_files += read->fd < 0;
        queue_step(ring, next);
    }
}

/* Takes in the result of a step, and says whether another is needed. */
static bool advance(request *request, int result)
{
    if (result < 0)
        return result == -EINTR;
    if (request->fd < 0) {
        request->fd = result;
        /* O_NONBLOCK was for the open; a read with it would give up on uncached data. */
        return dls_io_is_regular(request->fd) && DLS_SYS(fcntl, request->fd, F_SETFL, 0) == 0;
    }
    request->done += (uint64_t)result;
    return result > 0 && request->done < request->read->size;
}

static void reap(ring *ring)
{
    struct io_uring_cqe *completion;
    while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
        request *request = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(&ring->uring, completion);
        if (advance(request, result)) {
            queue_step(ring, request);
            continue;
        }
        if (request->read->fd < 0) {
            dls_close(&request->fd);
            ring->open_files--;
        }
        ring->unused[ring->unused_count++] = request;
    }
}

void dls_io_run_uring(dls_work *work, dls_worker *worker)
{
    if (!worker->state)
        *worker = (dls_worker){ring_new(), ring_free};
    ring *ring = worker->state;
    while (ring && !ring->is_broken) {
        begin_requests(ring, (dls_io_job *)work);
        if (ring->unused_count == DEPTH)
            return;
        int result = io_uring_submit_and_wait(&ring->uring, 1);
        ring->is_broken = result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY;
        reap(ring);
    }
}
