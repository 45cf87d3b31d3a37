#include "base/pool.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    RUNNING,
    AWAITED,
    DONE
};
enum {
    IDLE_SECONDS = 2,
    STACK_SIZE = 1 << 20,
    MOST_EXITED = 1024,
    LONGEST_DELAY_NS = 1 << 29,
    LONGEST_EXIT_NS = 1 << 28
};

/* One lock for all pools, so that a fork has one thing to hold. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t thread_left = PTHREAD_COND_INITIALIZER;
static dls_pool *pools;
static uint32_t generation;
static unsigned forks_waiting;
static pid_t exited[MOST_EXITED]; /* a ring of the latest threads to have left */
static unsigned exited_count;

/* Tells the threads to leave, and says whether a fork should wait for one. A thread that has yet
 * to begin is not busy either. */
static bool stop_idle_threads(void)
{
    bool found = false;
    for (dls_pool *pool = pools; pool; pool = pool->next) {
        pthread_cond_broadcast(&pool->wake);
        found |= pool->threads > (dls_now() < pool->delays_forks_until ? 0 : pool->busy);
    }
    return found;
}

/* Python warns of a fork if the kernel counts other threads, so wait until they are really gone. */
static void await_exited(void)
{
    uint64_t deadline = dls_now() + LONGEST_EXIT_NS;
    for (uint64_t i = 0; i < dls_min(exited_count, MOST_EXITED); i++)
        while (syscall(SYS_tgkill, getpid(), exited[i], 0) == 0 && dls_now() < deadline)
            usleep(50);
    exited_count = 0;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    forks_waiting++;
    while (stop_idle_threads()) {
        pthread_mutex_unlock(&lock);
        usleep(50);
        pthread_mutex_lock(&lock);
    }
    forks_waiting--;
    await_exited();
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    for (dls_pool *pool = pools, *next; pool; pool = next) {
        next = pool->next;
        *pool = (dls_pool){.name = pool->name, pool->max_threads, pool->waits_for_network};
    }
    pools = NULL;
    forks_waiting = 0;
    generation++;
    pthread_cond_init(&thread_left, NULL);
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Runs the oldest work once. The lock is held, except while the work runs. */
static void run_oldest(dls_pool *pool, dls_worker *worker)
{
    dls_work *work = pool->first;
    pool->unclaimed--;
    if (--work->unclaimed == 0)
        pool->first = work->next;
    pthread_mutex_unlock(&lock);
    work->run(work, worker);
    pthread_mutex_lock(&lock);
    if (--work->unfinished > 0)
        return;
    /* A waiter may free the work as soon as it is done. Waking a stale address is harmless. */
    void (*release)(dls_work *) = work->release;
    if (atomic_exchange(&work->state, DONE) == AWAITED)
        syscall(SYS_futex, &work->state, FUTEX_WAKE_PRIVATE, INT32_MAX);
    if (release)
        release(work);
}

static bool await_work(dls_pool *pool)
{
    if (pool->first)
        return true;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pool->idle++;
    while (!pool->first && !pool->is_closing && !forks_waiting &&
           pthread_cond_timedwait(&pool->wake, &lock, &deadline) == 0)
        ;
    pool->idle--;
    return pool->first != NULL;
}

static void *serve(void *argument)
{
    dls_pool *pool = argument;
    dls_worker worker = {0};
    prctl(PR_SET_NAME, pool->name);
    pthread_mutex_lock(&lock);
    while (await_work(pool)) {
        pool->busy++;
        run_oldest(pool, &worker);
        pool->busy--;
    }
    pool->threads--;
    exited[exited_count++ % MOST_EXITED] = (pid_t)syscall(SYS_gettid);
    pthread_cond_broadcast(&thread_left);
    pthread_mutex_unlock(&lock);
    if (worker.state)
        worker.free_state(worker.state);
    return NULL;
}

static bool add_thread(dls_pool *pool)
{
    /* The thread inherits this mask: signals such as Ctrl-C belong to the program's own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = DLS_SYS(pthread_create, &thread, &attributes, serve, pool) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    pool->threads += started;
    return started;
}

static void enqueue(dls_pool *pool, dls_work *work, uint32_t runs)
{
    if (!pool->is_listed) {
        pthread_cond_init(&pool->wake, NULL);
        pool->is_listed = true;
        pool->next = pools;
        pools = pool;
    }
    work->next = NULL;
    work->unclaimed = work->unfinished = runs;
    work->generation = generation;
    work->state = RUNNING;
    *(pool->first ? &pool->last->next : &pool->first) = work;
    pool->last = work;
    pool->unclaimed += runs;
    if (work->release && !pool->waits_for_network)
        pool->delays_forks_until = dls_now() + LONGEST_DELAY_NS;
}

void dls_pool_start(dls_pool *pool, dls_work *work, uint32_t runs)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
    enqueue(pool, work, runs);
    for (uint32_t i = 0; i < runs && i < pool->idle; i++)
        pthread_cond_signal(&pool->wake);
    uint64_t lacking = dls_min(runs, pool->unclaimed - dls_min(pool->unclaimed, pool->idle));
    while (lacking-- > 0 && pool->threads < pool->max_threads && add_thread(pool))
        ;
    dls_worker caller = {0};
    while (pool->threads == 0 && pool->first)
        run_oldest(pool, &caller);
    pthread_mutex_unlock(&lock);
    if (caller.state)
        caller.free_state(caller.state);
}

void dls_pool_close(dls_pool *pool)
{
    pthread_mutex_lock(&lock);
    if (pool->is_listed) {
        pool->is_closing = true;
        pthread_cond_broadcast(&pool->wake);
        while (pool->threads > 0)
            pthread_cond_wait(&thread_left, &lock);
        await_exited();
        dls_pool **link = &pools;
        while (*link != pool)
            link = &(*link)->next;
        *link = pool->next;
        pthread_cond_destroy(&pool->wake);
        pool->is_listed = pool->is_closing = false;
    }
    pthread_mutex_unlock(&lock);
}

void dls_work_skip(dls_work *work)
{
    work->state = DONE;
}

bool dls_work_is_abandoned(const dls_work *work)
{
    return work->generation != generation && work->state != DONE;
}

bool dls_work_wait(dls_work *work, uint64_t timeout_ns)
{
    struct timespec timeout = {(time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000)};
    while (work->state != DONE && !dls_work_is_abandoned(work)) {
        if (timeout_ns == 0)
            return false;
        uint32_t expected = RUNNING;
        atomic_compare_exchange_strong(&work->state, &expected, AWAITED);
        syscall(SYS_futex, &work->state, FUTEX_WAIT_PRIVATE, AWAITED,
                timeout_ns == DLS_FOREVER ? NULL : &timeout);
        if (timeout_ns != DLS_FOREVER)
            return work->state == DONE;
    }
    return true;
}
