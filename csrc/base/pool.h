/* Threads that start when there is work, sleep when there is none, and leave after a while.
 *
 * A fork is safe at any moment. Idle threads leave before it, and work that nobody waits for gets
 * half a second from its start to end, so a process that merely has read something forks with one
 * thread. The child starts with empty pools, and the work that was under way counts there as
 * abandoned. */
#ifndef DLS_POOL_H
#define DLS_POOL_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/sys.h"

/* What a thread keeps from one piece of work to the next. It is freed when the thread leaves. */
typedef struct {
    void *state;
    void (*free_state)(void *state);
} dls_worker;

/* Embed one in a larger structure. Set `run`, and `release` if nobody will wait; zero the rest. */
typedef struct dls_work {
    void (*run)(struct dls_work *work, dls_worker *worker);
    void (*release)(struct dls_work *work); /* the pool's last use of the work */
    struct dls_work *next;
    uint32_t unclaimed, unfinished, generation;
    _Atomic uint32_t state;
} dls_work;

/* Set the first three members; zero the rest. */
typedef struct dls_pool {
    const char *name;
    uint32_t max_threads;
    bool waits_for_network; /* so a fork does not wait for its work */
    uint32_t threads, idle, busy, unclaimed;
    uint64_t delays_forks_until;
    bool is_listed, is_closing;
    dls_work *first, *last;
    pthread_cond_t wake;
    struct dls_pool *next;
} dls_pool;

/* Has `run` called `runs` times, on as many threads as are free, after all earlier work has
 * begun. If no thread can be started, the caller's does the work. */
void dls_pool_start(dls_pool *pool, dls_work *work, uint32_t runs);

/* Returns when the queue is empty and the threads have left. */
void dls_pool_close(dls_pool *pool);

/* Marks work as done that needs no doing. */
void dls_work_skip(dls_work *work);

#define DLS_FOREVER UINT64_MAX

/* True once the work is done or abandoned; false if the time ran out first. */
bool dls_work_wait(dls_work *work, uint64_t timeout_ns);

/* Whether this is a forked child, and the work had not ended at the fork. */
bool dls_work_is_abandoned(const dls_work *work);

#endif
