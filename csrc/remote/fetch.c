/* The callers' side of fetching: their purposes, and their wait for the fetcher. */
#include "remote/fetcher.h"

#include <time.h>

enum {
    INTERRUPT_CHECK_NS = 50000000
};

struct dls_fetch_hooks dls_fetch_hooks;
static _Thread_local dls_purpose *purpose;

void dls_purpose_begin(dls_purpose *own)
{
    own->outer = purpose;
    own->cancelled = !own->cancelled && purpose ? purpose->cancelled : own->cancelled;
    purpose = own;
}

void dls_purpose_end(dls_purpose *own)
{
    purpose = own->outer;
}

dls_purpose *dls_purpose_now(void)
{
    static _Thread_local dls_purpose reader;
    return purpose ? purpose : &reader;
}

static bool is_called_off(const dls_purpose *own)
{
    if ((own->cancelled && *own->cancelled) ||
        (dls_fetch_hooks.is_interrupted && dls_fetch_hooks.is_interrupted()))
        return !dls_fail_remote(ECANCELED, "a read was cancelled");
    return false;
}

static bool await(dls_job *job, const dls_purpose *own)
{
    for (pid_t process = getpid();;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += INTERRUPT_CHECK_NS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (sem_timedwait(&job->ended, &until) == 0) {
            if (job->has_failed)
                *dls_error_last() = *job->failure;
            return !job->has_failed;
        }
        /* A signal handler may have forked. */
        if (is_called_off(own) || (process != getpid() && !dls_fail_remote(ECANCELED, "forked"))) {
            dls_fetcher_withdraw(job);
            return false;
        }
    }
}

bool dls_fetch(const dls_piece *pieces, uint64_t count)
{
    dls_purpose *own = dls_purpose_now();
    if (count == 0)
        return true;
    if (own->has_failed)
        return dls_fail_remote(ECANCELED, "an earlier read has failed");
    dls_error failure;
    dls_job job = {pieces, pieces + count, own->turn, own->keep, .failure = &failure};
    sem_init(&job.ended, 0, 0);
    uint64_t began = dls_now();
    void *wait = dls_fetch_hooks.begin_wait ? dls_fetch_hooks.begin_wait() : NULL;
    bool is_fetched = !is_called_off(own) && dls_fetcher_submit(&job) && await(&job, own);
    if (wait)
        dls_fetch_hooks.end_wait(wait);
    sem_destroy(&job.ended);
    if (!own->turn)
        pieces->object->session->counts->wait_ns += dls_now() - began;
    own->has_failed = own->is_hint && !is_fetched;
    return is_fetched;
}
