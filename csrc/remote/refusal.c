#include "remote/refusal.h"

#include <stdio.h>

#define WORD "%63[-0-9A-Za-z_]"

/* Only a plain word is taken from a server, since its message may quote the key or the request. */
static void find_word(const char *text, const char *tag, char word[64])
{
    const char *found = strstr(text, tag);
    if (!found || sscanf(found + strlen(tag), WORD, word) != 1)
        word[0] = '\0';
}

static void describe_connection(const dls_get *get, const char *name)
{
    CURLcode failure = get->answer.failure;
    const char *cause = failure ? dls_curl.easy_strerror(failure) : "the answer was cut short";
    int number = ECONNRESET;
    if (failure == CURLE_PEER_FAILED_VERIFICATION || failure == CURLE_SSL_CACERT_BADFILE) {
        (void)dls_fail_remote(EPROTO, "%s: TLS verification failed: %s", name,
                              *get->detail ? get->detail : cause);
        return;
    }
    if (failure == CURLE_URL_MALFORMAT || failure == CURLE_UNSUPPORTED_PROTOCOL)
        number = EINVAL;
    if (failure == CURLE_COULDNT_CONNECT || failure == CURLE_COULDNT_RESOLVE_HOST)
        number = ECONNREFUSED;
    if (failure == CURLE_OPERATION_TIMEDOUT)
        number = ETIMEDOUT;
    (void)dls_fail_remote(number, "%s: %s", name, cause);
}

static void describe_status(const dls_answer *answer, const char *name)
{
    long status = answer->status;
    char code[64], region[64], moved[128];
    find_word(answer->text, "<Code>", code);
    find_word(answer->text, "<Region>", region);
    if (!*region)
        find_word(answer->region, "", region);
    (void)snprintf(moved, sizeof moved, "wrong region%s%s", *region ? "; the bucket is in " : "",
                   region);
    const char *cause = "the server refuses it";
    int number = EPROTO;
    if (status / 100 == 2)
        cause = "the server does not serve byte ranges; use one that does, or download the store";
    else if (strcmp(code, "PermanentRedirect") == 0 || (status == 400 && strstr(code, "Authoriz")))
        cause = *region || status != 400 ? moved : "wrong region, or malformed credentials";
    else if (status == 401 || status == 403 || strstr(code, "Token"))
        number = EACCES, cause = "access is denied";
    else if (status == 404 || status == 410)
        number = ENOENT, cause = strstr(code, "Bucket") ? "no such bucket" : "no such object";
    else if (status == 408 || status == 429 || (status >= 500 && status != 501))
        number = EBUSY, cause = "the server is busy or failing";
    (void)dls_fail_remote(number, "%s: %s (HTTP %ld%s%s)", name, cause, status, *code ? " " : "",
                          code);
}

bool dls_refusal_describe(const dls_get *get, const char *name)
{
    const dls_answer *answer = &get->answer;
    /* libcurl gives the place of a redirect only once its body has ended. */
    bool is_cut =
        answer->status / 100 == 3 && answer->failure && answer->failure != CURLE_WRITE_ERROR;
    if (answer->status < 200 || answer->has_range || is_cut)
        describe_connection(get, name);
    else
        describe_status(answer, name);
    return dls_error_may_pass(dls_error_last());
}
