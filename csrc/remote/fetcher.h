/* The thread that fetches for all the others of its process. Callers use fetch.h. */
#ifndef DLS_FETCHER_H
#define DLS_FETCHER_H

#include <semaphore.h>

#include "remote/fetch.h"

/* One caller's pieces. Set the first five members, make the semaphore, and zero the rest. */
typedef struct dls_job {
    const dls_piece *pieces, *end;
    uint64_t turn, keep; /* as for a dls_purpose */
    dls_error *failure;
    sem_t ended;
    bool has_failed;
    struct dls_job *next;
    uint64_t begun; /* bytes of the first piece */
    uint32_t transfers;
} dls_job;

/* The job and its pieces are then the fetcher's, until it has ended or is withdrawn. */
bool dls_fetcher_submit(dls_job *job) DLS_CHECKED;
void dls_fetcher_withdraw(dls_job *job);

#endif
