/* The remote objects that were opened together, and what is known of each. */
#ifndef DLS_SESSION_H
#define DLS_SESSION_H

#include "base/buffer.h"
#include "remote/cache.h"

/* All that a GET of an object needs. It may hold secrets, so no part of it goes into an error. */
typedef struct {
    char *url;
    char *headers; /* lines, each with its newline */
    char *authorities, *authority_folder, *proxy;
    uint64_t expires; /* by dls_now */
} dls_signed;

typedef struct dls_session dls_session;

typedef struct {
    dls_session *session;
    uint32_t number;
    char *name;

    /* Set before it is read through the cache: */
    uint64_t id; /* of its content; 0 until then */
    uint64_t header_checksum;
    uint64_t tables_start; /* where its records end */

    /* The rest belongs to the fetcher, under its lock. */
    uint64_t size; /* UINT64_MAX until it is known */
    /* What the server calls the content that was opened, and whether that can be relied on. */
    uint64_t version;
    bool is_version_firm;
    dls_signed address;
    uint32_t signings;   /* how often an address was asked for and came, or failed to */
    dls_error *refusal;  /* why the last did not come */
    uint64_t signing_in; /* the fetcher's generation, while it waits for an address */
    char *shortcut;      /* where the address last redirected to */
    uint64_t shortcut_since;
    bool has_no_shortcut; /* a redirect holds for one request only */
} dls_remote_object;

struct dls_session {
    dls_cache *cache;
    dls_counts *counts;
    uint64_t key;         /* the signer's name for it */
    uint64_t patience_ns; /* for which failures are tried again */
    dls_buffer objects;   /* of pointers; for the thread that adds them */
    /* The fetcher's: */
    uint64_t failing_since, failing_until, usual_silence_ns, usual_duration_ns;
    _Atomic uint32_t references;
};

dls_session *dls_session_new(dls_cache *cache, uint32_t counts, uint64_t key,
                             uint64_t patience_ns) DLS_CHECKED;
dls_session *dls_session_retain(dls_session *session);
void dls_session_release(dls_session *session);

/* The object lives as long as the session. */
dls_remote_object *dls_session_add(dls_session *session, const char *name) DLS_CHECKED;

/* The bytes that its cache can hold. */
static inline uint64_t dls_session_room(const dls_session *session)
{
    return dls_ring_capacity(dls_cache_ring(session->cache));
}

void dls_signed_free(dls_signed *address);

#endif
