/* Jobs wait in a queue. The fetcher's thread cuts their pieces into transfers while there is room,
 * and serves those until no job is left. */
#include "remote/fetcher.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/pool.h"
#include "remote/transfer.h"

enum {
    LARGEST_TRANSFER = 1 << 20,
    PAGES_WORTH_A_REQUEST = 16,
    /* A bucket takes 30 ms to answer and gives a connection under 100 MB/s. More bytes than these
     * would only make a reader wait behind the read-ahead. */
    MOST_GETS = 96,
    MOST_BYTES = 48 << 20,
    MOST_TRANSFERS = 256, /* with those that wait */
    MORE_GETS_FOR_READERS = 32,
    MORE_BYTES_FOR_READERS = 16 << 20,
    MILLISECOND = 1000000,
    CLAIM_POLL_MS = 5,
    LONGEST_CLAIM_MS = 4000,
    LONGEST_LOOKUP_MS = 2000,
};

typedef struct slot {
    dls_transfer transfer;
    struct slot *next;
    dls_job *job; /* NULL once nobody waits for it */
    uint64_t keep, waiting_since;
    bool may_fetch;
    dls_ring *claimed_in;
    dls_pages claimed;
} slot;

typedef struct signing {
    dls_work work;
    struct signing *next;
    dls_remote_object *object;
    bool was_refused;
} signing;

/* The thread's own, kept while it is idle for its open connections. */
typedef struct {
    dls_client *client;
    slot *spare;
} workplace;

/* The thread holds the lock except while it sleeps, so whoever else has it knows that no lock of
 * libcurl or the TLS library is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint32_t lock_waiters, forks_waiting;
static uint64_t generation = 1;
static struct {
    dls_job *jobs; /* by turn */
    slot *slots;
    signing *to_sign;
    workplace *place; /* while the thread runs */
    bool is_running;
    int wake_fd;
} fetcher = {.wake_fd = -1};

static void take_lock(void)
{
    lock_waiters++;
    pthread_mutex_lock(&lock);
    lock_waiters--;
}

static void wake_and_unlock(void)
{
    if (fetcher.is_running)
        eventfd_write(fetcher.wake_fd, 1);
    pthread_mutex_unlock(&lock);
}

static void before_fork(void)
{
    forks_waiting++;
    take_lock();
    for (int i = 0;
         i < LONGEST_LOOKUP_MS && fetcher.place && dls_client_is_resolving(fetcher.place->client);
         i++) {
        pthread_mutex_unlock(&lock);
        usleep(1000);
        take_lock();
    }
    forks_waiting--;
}

/* The parent's connections stay as they are: to end one properly would end it for the parent. */
static void after_fork_in_child(void)
{
    dls_close(&fetcher.wake_fd);
    fetcher = (__typeof__(fetcher)){.wake_fd = -1};
    lock_waiters = forks_waiting = 0;
    generation++;
    pthread_mutex_unlock(&lock);
}

/* Before the pools' handlers are, so that theirs, which wait for threads, run first. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, wake_and_unlock, after_fork_in_child);
}

static void detach(dls_job *job)
{
    for (dls_job **link = &fetcher.jobs; *link; link = &(*link)->next)
        if (*link == job) {
            *link = job->next;
            break;
        }
    for (slot *slot = fetcher.slots; slot && job->transfers; slot = slot->next)
        if (slot->job == job) {
            slot->job = NULL;
            job->transfers--;
        }
}

static void end_job(dls_job *job, bool has_failed)
{
    detach(job);
    if ((job->has_failed = has_failed))
        *job->failure = *dls_error_last();
    sem_post(&job->ended);
}

static void end_transfer(slot *slot, bool has_failed)
{
    dls_job *job = slot->job;
    slot->job = NULL;
    if ((--job->transfers == 0 && job->pieces == job->end) || has_failed)
        end_job(job, has_failed);
}

static dls_pages pages_of(dls_piece piece)
{
    return (dls_pages){piece.object->id, piece.offset / DLS_PAGE, piece.size / DLS_PAGE};
}

static dls_piece part_of(dls_piece piece, uint64_t start, uint64_t size)
{
    piece.offset += start;
    piece.size = size;
    piece.out = piece.out ? piece.out + start : NULL;
    return piece;
}

static void deliver(slot *slot)
{
    dls_piece piece = slot->transfer.piece;
    uint8_t *body = slot->transfer.body.data;
    uint64_t received = slot->transfer.progress.received;
    memset(body + received, 0, piece.size - received);
    if (piece.route != DLS_PAST_CACHE)
        dls_cache_put(piece.object->session->cache, pages_of(piece), body);
    if (piece.out)
        memcpy(piece.out, body, piece.size);
    end_transfer(slot, false);
}

static bool ask_for_address(dls_remote_object *object, bool was_refused)
{
    if (object->signing_in == generation)
        return true;
    signing *request = dls_alloc(sizeof *request);
    if (!request)
        return false;
    *request = (signing){.next = fetcher.to_sign, object, was_refused};
    fetcher.to_sign = request;
    object->signing_in = generation;
    dls_session_retain(object->session);
    return true;
}

static void act_on(slot *slot, dls_outcome outcome)
{
    if (outcome == DLS_NEEDS_ADDRESS || outcome == DLS_NEEDS_BETTER_ADDRESS) {
        slot->transfer.not_before = UINT64_MAX;
        if (!ask_for_address(slot->transfer.piece.object, outcome == DLS_NEEDS_BETTER_ADDRESS))
            outcome = DLS_FAILED;
    }
    if (outcome == DLS_ARRIVED)
        deliver(slot);
    else if (outcome == DLS_FAILED)
        end_transfer(slot, true);
}

static void sign(dls_work *work, dls_worker *worker)
{
    (void)worker;
    dls_remote_object *object = ((signing *)work)->object;
    dls_signed address = {0};
    bool is_signed = dls_fetch_hooks.sign(object, ((signing *)work)->was_refused, &address);
    dls_error cause = *dls_error_last(), *refusal = is_signed ? NULL : dls_alloc(sizeof cause);
    take_lock();
    dls_signed_free(is_signed ? &object->address : &address);
    if (is_signed)
        object->address = address;
    dls_free(object->refusal);
    object->refusal = refusal ? memcpy(refusal, &cause, sizeof cause) : NULL;
    object->signings++;
    object->signing_in = 0;
    for (slot *slot = fetcher.slots; slot; slot = slot->next)
        if (slot->transfer.piece.object == object && slot->transfer.not_before == UINT64_MAX)
            slot->transfer.not_before = 0;
    wake_and_unlock();
    dls_session_release(object->session);
}

static void free_work(dls_work *work)
{
    dls_free(work);
}

/* Without the lock, which is never held while a pool's is taken. The list has the newest first. */
static void start_signing(signing *request)
{
    static dls_pool pool = {.name = "dlstore-sign", .max_threads = 1, .waits_for_network = true};
    if (!request)
        return;
    start_signing(request->next);
    request->work = (dls_work){.run = sign, .release = free_work};
    dls_pool_start(&pool, &request->work, 1);
}

static slot *add_slot(dls_job *job, dls_piece piece, uint64_t now)
{
    slot *taken = fetcher.place->spare;
    if (taken)
        fetcher.place->spare = taken->next;
    else if (!(taken = dls_alloc_zeroed(1, sizeof *taken)))
        return NULL;
    job->transfers++;
    dls_session_retain(piece.object->session);
    taken->transfer.piece = piece;
    taken->job = job;
    taken->keep = job->keep;
    taken->waiting_since = now;
    taken->may_fetch = piece.route != DLS_THROUGH_CACHE;
    taken->next = fetcher.slots;
    return fetcher.slots = taken;
}

/* Where the first long run of cached pages begins, or else `end`. */
static uint64_t find_island(const bool *is_there, uint64_t first, uint64_t end)
{
    for (uint64_t at = first, length = 0; at < end; at++)
        if ((length = is_there[at] ? length + 1 : 0) == PAGES_WORTH_A_REQUEST)
            return at + 1 - length;
    return end;
}

/* Gives the claimed pages from `first` on to another slot. */
static bool split(slot *slot, uint64_t first, uint64_t now)
{
    dls_pages rest = {slot->claimed.object, slot->claimed.first + first,
                      slot->claimed.count - first};
    dls_piece piece = part_of(slot->transfer.piece, first * DLS_PAGE, rest.count * DLS_PAGE);
    if (!add_slot(slot->job, piece, now))
        return false;
    dls_ring_unclaim(slot->claimed_in, rest);
    slot->claimed.count = first;
    return true;
}

/* Takes from a claimed piece what the cache has by now, and returns whether any is left. */
static bool trim(slot *slot, uint64_t now)
{
    dls_piece *piece = &slot->transfer.piece;
    dls_cache *cache = piece->object->session->cache;
    uint64_t first = 0, end = slot->claimed.count;
    bool is_there[LARGEST_TRANSFER / DLS_PAGE];
    dls_cache_find(cache, slot->claimed, slot->keep, is_there);
    if (piece->out)
        first = dls_cache_get(cache, slot->claimed, piece->out);
    while (!piece->out && first < end && is_there[first])
        first++;
    while (!piece->out && first < end && is_there[end - 1])
        end--;
    uint64_t island = find_island(is_there, first, end);
    /* One that begins at once is damaged, or a reader would have got it. */
    if (first < island && island < end && split(slot, island, now))
        end = island;
    *piece = part_of(*piece, first * DLS_PAGE, (end - first) * DLS_PAGE);
    return first < end;
}

static bool is_being_fetched(dls_pages pages)
{
    for (const slot *other = fetcher.slots; other; other = other->next)
        if (other->claimed_in && other->job && other->claimed.object == pages.object &&
            other->claimed.first < pages.first + pages.count &&
            pages.first < other->claimed.first + other->claimed.count)
            return true;
    return false;
}

/* Waits for pages that this process or another is fetching. Another may have been stopped. */
static void claim(slot *slot, uint64_t now)
{
    dls_piece *piece = &slot->transfer.piece;
    dls_ring *ring = dls_cache_ring(piece->object->session->cache);
    dls_pages pages = pages_of(*piece);
    bool is_overdue = now > slot->waiting_since + (uint64_t)LONGEST_CLAIM_MS * MILLISECOND;
    if (is_being_fetched(pages) || !(dls_ring_claim(ring, pages) || is_overdue)) {
        slot->transfer.not_before = now + (uint64_t)CLAIM_POLL_MS * MILLISECOND;
        return;
    }
    slot->claimed_in = ring;
    slot->claimed = pages;
    if (!(slot->may_fetch = trim(slot, now)))
        end_transfer(slot, false);
}

static void step(slot *slot, uint64_t now)
{
    /* A fork waits for look-ups of names, so none may begin. */
    if (!slot->job || slot->transfer.not_before > now || forks_waiting)
        return;
    if (!slot->may_fetch)
        claim(slot, now);
    if (slot->may_fetch)
        act_on(slot, dls_transfer_step(&slot->transfer, fetcher.place->client, now));
}

/* Moves the next part of a job into a slot. */
static slot *cut_from(dls_job *job, uint64_t now)
{
    uint64_t size = dls_min(job->pieces->size - job->begun, LARGEST_TRANSFER);
    dls_piece piece = part_of(*job->pieces, job->begun, size);
    slot *taken = add_slot(job, piece, now);
    if (taken && (job->begun += piece.size) == job->pieces->size) {
        job->pieces++;
        job->begun = 0;
    }
    return taken;
}

/* Frees the slots that nobody waits for, unless that would be a wait for a name's look-up. */
static void sweep(void)
{
    for (slot **link = &fetcher.slots, *slot; (slot = *link);) {
        if (slot->job || dls_get_is_resolving(&slot->transfer.get)) {
            link = &slot->next;
            continue;
        }
        *link = slot->next;
        dls_transfer_reset(&slot->transfer);
        if (slot->claimed_in)
            dls_ring_unclaim(slot->claimed_in, slot->claimed);
        slot->claimed_in = NULL;
        dls_session_release(slot->transfer.piece.object->session);
        slot->next = fetcher.place->spare;
        fetcher.place->spare = slot;
    }
}

typedef struct {
    uint64_t transfers, gets, bytes;
} load;

/* One that waits to try again keeps its room, so that a busy server gets fewer requests. */
static void add_load(load *load, const slot *slot)
{
    load->transfers += slot->job != NULL;
    load->gets += slot->job && slot->may_fetch;
    load->bytes += slot->job && slot->may_fetch ? slot->transfer.piece.size : 0;
}

static dls_job *next_with_room(load load)
{
    dls_job *job = fetcher.jobs;
    while (job && job->pieces == job->end)
        job = job->next;
    uint64_t more_gets = job && !job->turn ? MORE_GETS_FOR_READERS : 0;
    bool has_room = load.transfers < MOST_TRANSFERS + more_gets &&
                    load.gets < MOST_GETS + more_gets &&
                    load.bytes < MOST_BYTES + (more_gets ? MORE_BYTES_FOR_READERS : 0);
    return has_room ? job : NULL;
}

/* Does all that can be done at once, and returns when there will be more. */
static uint64_t serve_once(void)
{
    dls_client_work(fetcher.place->client);
    /* Taken before the disk is written, so that a wait for that does not pass for a stall. */
    uint64_t now = dls_now(), next = UINT64_MAX;
    for (dls_get *get; (get = dls_client_finished(fetcher.place->client));)
        if (((slot *)get)->job)
            act_on((slot *)get, dls_transfer_judge((dls_transfer *)get));
    sweep();
    load load = {0};
    for (slot *slot = fetcher.slots; slot; slot = slot->next) {
        step(slot, now);
        add_load(&load, slot);
    }
    /* Those that the cache ends at once take no room, so they are counted too. */
    uint32_t begun = 0;
    for (dls_job *job; begun < MOST_TRANSFERS && (job = next_with_room(load)); begun++) {
        slot *slot = cut_from(job, now);
        if (!slot) {
            end_job(job, true);
            continue;
        }
        step(slot, now);
        add_load(&load, slot);
    }
    sweep();
    for (const slot *slot = fetcher.slots; slot; slot = slot->next)
        next = slot->job ? dls_min(next, slot->transfer.not_before) : next;
    if (forks_waiting)
        return now + MILLISECOND;
    return begun == MOST_TRANSFERS || !fetcher.slots ? 0 : next;
}

static void free_workplace(void *state)
{
    workplace *place = state;
    take_lock();
    for (slot *slot; (slot = place->spare); dls_free(slot)) {
        place->spare = slot->next;
        dls_get_free(&slot->transfer.get);
        dls_buffer_free(&slot->transfer.body);
    }
    if (place->client)
        dls_client_free(place->client);
    pthread_mutex_unlock(&lock);
    dls_free(place);
}

static void serve(dls_work *work, dls_worker *worker)
{
    (void)work;
    if (!worker->state)
        *worker = (dls_worker){dls_alloc_zeroed(1, sizeof(workplace)), free_workplace};
    workplace *place = worker->state;
    take_lock();
    if (place && (place->client || (place->client = dls_client_new())))
        fetcher.place = place;
    while (!fetcher.place && fetcher.jobs)
        end_job(fetcher.jobs, true);
    while (fetcher.place && (fetcher.jobs || fetcher.slots || fetcher.to_sign)) {
        eventfd_t wakings;
        eventfd_read(fetcher.wake_fd, &wakings);
        uint64_t next = serve_once();
        signing *to_sign = fetcher.to_sign;
        fetcher.to_sign = NULL;
        pthread_mutex_unlock(&lock);
        start_signing(to_sign);
        dls_client_wait(place->client, fetcher.wake_fd, next);
        while (lock_waiters) /* a mutex is not fair */
            sched_yield();
        pthread_mutex_lock(&lock);
    }
    fetcher.place = NULL;
    fetcher.is_running = false;
    pthread_mutex_unlock(&lock);
}

/* The TLS library frees its state at the program's exit, and must not be in use by then. */
static void stop_at_exit(void)
{
    take_lock();
}

static void watch_exit(void)
{
    (void)atexit(stop_at_exit);
}

bool dls_fetcher_submit(dls_job *job)
{
    static dls_pool pool = {.name = "dlstore-fetch", .max_threads = 1, .waits_for_network = true};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    take_lock();
    if (fetcher.wake_fd < 0 &&
        (fetcher.wake_fd = DLS_SYS(eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        dls_error_set_system(errno, job->pieces->object->name);
    dls_work *work = fetcher.is_running || fetcher.wake_fd < 0 ? NULL : dls_alloc(sizeof *work);
    bool is_queued = fetcher.is_running |= work != NULL;
    if (is_queued) {
        dls_job **link = &fetcher.jobs;
        while (*link && (*link)->turn <= job->turn)
            link = &(*link)->next;
        job->next = *link;
        *link = job;
    }
    wake_and_unlock();
    if (work) {
        *work = (dls_work){.run = serve, .release = free_work};
        dls_pool_start(&pool, work, 1);
    }
    return is_queued;
}

void dls_fetcher_withdraw(dls_job *job)
{
    take_lock();
    detach(job);
    wake_and_unlock();
}
