/* Getting one piece, with as many GETs as that takes. For the fetcher, under its lock. */
#ifndef DLS_TRANSFER_H
#define DLS_TRANSFER_H

#include "remote/fetch.h"
#include "remote/http.h"

/* Zero one, and keep it for many pieces. */
typedef struct {
    dls_get get;
    dls_buffer body;
    dls_piece piece;
    uint64_t not_before; /* for the next step, by dls_now */
    struct dls_progress {
        uint64_t received, most_received, version;
        bool is_version_firm, is_confirming;
        uint64_t header_checksum; /* as the server has it */
        uint64_t first_failure;
        uint32_t failures, stalls, redirects, signings;
        bool awaits_address, took_shortcut;
        bool was_renewed; /* its address, since the last failure that may pass */
        char *redirect;
    } progress;
} dls_transfer;

typedef enum {
    DLS_GOING_ON,
    DLS_ARRIVED, /* the body is whole, and of the content that was opened */
    DLS_FAILED,
    DLS_NEEDS_ADDRESS,
    DLS_NEEDS_BETTER_ADDRESS,
} dls_outcome;

/* Takes the next step: begins a GET if none is under way, or ends one that has stalled. */
dls_outcome dls_transfer_step(dls_transfer *transfer, dls_client *client, uint64_t now);
/* After its GET has ended. */
dls_outcome dls_transfer_judge(dls_transfer *transfer);
/* Stops it, and forgets its progress. */
void dls_transfer_reset(dls_transfer *transfer);

#endif
