/* GETs of byte ranges, many at a time, through libcurl. For one thread at a time. */
#ifndef DLS_HTTP_H
#define DLS_HTTP_H

#include "remote/answer.h"
#include "remote/session.h"

typedef struct dls_client dls_client;

/* Zero one, and keep it for many GETs. */
typedef struct {
    CURL *easy;
    struct curl_slist *headers;
    dls_client *client; /* while it is under way */
    dls_extent bytes;
    uint8_t *out;
    uint64_t began, heard, longest_silence;
    bool is_resolving, trusts_own;
    dls_answer answer;
    char detail[CURL_ERROR_SIZE];
} dls_get;

dls_client *dls_client_new(void) DLS_CHECKED;
/* After its GETs have ended. */
void dls_client_free(dls_client *client);

/* Sleeps until a connection needs care, `wake_fd` is readable, or `until`. It uses no libcurl. */
void dls_client_wait(dls_client *client, int wake_fd, uint64_t until);
/* Serves the connections. */
void dls_client_work(dls_client *client);
/* A GET that has ended, or NULL. */
dls_get *dls_client_finished(dls_client *client);
/* Whether one of libcurl's own threads is looking a name up, and may hold the C library's locks. */
bool dls_client_is_resolving(const dls_client *client);

/* From `url` instead, if that is not NULL; the headers go only to the address's own server. */
bool dls_get_begin(dls_get *get, dls_client *client, const dls_signed *address, const char *url,
                   dls_extent bytes, uint8_t *out) DLS_CHECKED;
/* If so, to stop it would block until the look-up of its server's name has ended. */
bool dls_get_is_resolving(const dls_get *get);
/* Ends it, if it is under way. */
void dls_get_stop(dls_get *get);
void dls_get_free(dls_get *get);

/* Where its answer redirects to, or NULL. */
const char *dls_get_redirect(const dls_get *get);

#endif
