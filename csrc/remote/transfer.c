#include "remote/transfer.h"

#include <stdio.h>
#include <strings.h>

#include "base/random.h"
#include "remote/refusal.h"

#define MILLISECONDS(count) ((uint64_t)(count)*1000000)

enum {
    FEWEST_TRIES = 3,
    MOST_REDIRECTS = 10,
    MOST_DOUBLINGS = 8,
};

void dls_transfer_reset(dls_transfer *transfer)
{
    dls_get_stop(&transfer->get);
    dls_free(transfer->progress.redirect);
    dls_buffer_clear(&transfer->body);
    transfer->get.answer.retry_after_ns = 0;
    transfer->progress = (struct dls_progress){0};
    transfer->not_before = 0;
}

/* The piece's bytes that the object has. */
static uint64_t wanted(const dls_transfer *transfer)
{
    dls_piece piece = transfer->piece;
    return dls_min(piece.size, piece.object->size - dls_min(piece.offset, piece.object->size));
}

/* After a failure that may pass, whose error is set: waits longer each time, or gives up. */
static dls_outcome try_again(dls_transfer *transfer, bool was_answered)
{
    struct dls_progress *progress = &transfer->progress;
    dls_session *session = transfer->piece.object->session;
    uint64_t now = dls_now(), patience = session->patience_ns;
    /* A server that has never answered is more likely a wrong address than an outage. */
    if (!was_answered && !transfer->piece.object->id && session->counts->bytes_fetched == 0)
        patience = dls_min(patience, MILLISECONDS(1000));
    progress->first_failure = progress->first_failure ? progress->first_failure : now;
    session->failing_since = session->failing_since ? session->failing_since : now;
    session->failing_until = dls_max(session->failing_until, now);
    progress->was_renewed = false;
    uint64_t spent = now - dls_min(progress->first_failure, session->failing_since);
    if (++progress->failures >= FEWEST_TRIES && spent >= patience) {
        dls_error cause = *dls_error_last();
        (void)dls_fail_remote(cause.number, "%s; gave up after %.0f s", cause.text,
                              (double)spent / 1e9);
        return DLS_FAILED;
    }
    uint64_t longest = MILLISECONDS(20) << dls_min(progress->failures, MOST_DOUBLINGS);
    uint64_t delay = longest / 2 + dls_random_below(dls_random_mix(now, 0), longest / 2);
    delay = dls_max(delay, transfer->get.answer.retry_after_ns);
    transfer->not_before = now + dls_min(delay, patience - dls_min(spent, patience));
    session->failing_until = dls_max(session->failing_until, transfer->not_before);
    session->counts->retries++;
    return DLS_GOING_ON;
}

static bool needs_address(const dls_remote_object *object, uint64_t now)
{
    return !object->address.url || now >= object->address.expires;
}

static dls_outcome begin_get(dls_transfer *transfer, dls_client *client, uint64_t now)
{
    struct dls_progress *progress = &transfer->progress;
    dls_piece piece = transfer->piece;
    dls_remote_object *object = piece.object;
    dls_session *session = object->session;
    /* Readers share the patience for an outage, but one that nobody has watched may have ended. */
    if (now > session->failing_until + dls_min(session->patience_ns, MILLISECONDS(2000)))
        session->failing_since = 0;
    bool was_signed = progress->awaits_address && progress->signings != object->signings;
    progress->signings = object->signings;
    progress->awaits_address = false;
    if (was_signed && object->refusal) {
        *dls_error_last() = *object->refusal;
        return dls_error_may_pass(object->refusal) ? try_again(transfer, false) : DLS_FAILED;
    }
    if (!object->address.url || (!was_signed && needs_address(object, now))) {
        progress->awaits_address = true;
        return DLS_NEEDS_ADDRESS;
    }
    if (!dls_buffer_reserve(&transfer->body, piece.size))
        return DLS_FAILED;
    dls_extent bytes = {piece.offset + progress->received, wanted(transfer) - progress->received};
    uint8_t *out = transfer->body.data + progress->received;
    if (progress->is_confirming) {
        bytes = (dls_extent){offsetof(dls_header, checksum), sizeof progress->header_checksum};
        out = (uint8_t *)&progress->header_checksum;
    }
    if (bytes.size == 0)
        return DLS_ARRIVED;
    const char *url = progress->redirect ? progress->redirect : object->shortcut;
    progress->took_shortcut = url && !progress->redirect;
    session->counts->requests++;
    return dls_get_begin(&transfer->get, client, &object->address, url, bytes, out) ? DLS_GOING_ON
                                                                                    : DLS_FAILED;
}

/* What has arrived is kept, so asking again costs little, and soon is better than late. */
static uint64_t deadline_of(const dls_transfer *transfer)
{
    const dls_session *session = transfer->piece.object->session;
    uint64_t doublings = dls_min(transfer->progress.stalls, MOST_DOUBLINGS);
    uint64_t silence = dls_max(MILLISECONDS(400), 4 * session->usual_silence_ns) << doublings;
    uint64_t duration = dls_max(MILLISECONDS(2000), 8 * session->usual_duration_ns) << doublings;
    return dls_min(transfer->get.heard + dls_min(silence, session->patience_ns),
                   transfer->get.began + duration);
}

dls_outcome dls_transfer_step(dls_transfer *transfer, dls_client *client, uint64_t now)
{
    if (!transfer->get.client) {
        dls_outcome outcome = begin_get(transfer, client, now);
        if (transfer->get.client)
            transfer->not_before = deadline_of(transfer);
        return outcome;
    }
    if (dls_get_is_resolving(&transfer->get)) {
        transfer->not_before = (transfer->get.heard = now) + MILLISECONDS(100);
        return DLS_GOING_ON;
    }
    if ((transfer->not_before = deadline_of(transfer)) > now)
        return DLS_GOING_ON;
    dls_get_stop(&transfer->get);
    transfer->get.answer.failure = CURLE_OPERATION_TIMEDOUT;
    transfer->progress.stalls++;
    return dls_transfer_judge(transfer);
}

/* Quick to rise, since a burst of large pieces slows each of them. */
static void follow(uint64_t *usual, uint64_t found)
{
    *usual = found > *usual ? (*usual + found) / 2 : (7 * *usual + found) / 8;
}

/* Many servers make the version from the second of the last change, in which another may follow. */
static bool has_firm_version(const dls_answer *answer)
{
    return answer->version &&
           (answer->modified <= 0 || answer->date <= 0 || answer->date - answer->modified >= 2);
}

static dls_outcome replaced(const dls_remote_object *object)
{
    (void)dls_fail_remote(ESTALE,
                          "%s was replaced after it was opened, or after its set's index was "
                          "written; open it again",
                          object->name);
    return DLS_FAILED;
}

/* A body counts if it comes from the version that is known to be the store that was opened. Any
 * other is followed by a look at the header: the version may be new to us, or meaningless, or
 * differ only because the same bytes were uploaded again. */
static dls_outcome judge_version(dls_transfer *transfer)
{
    struct dls_progress *progress = &transfer->progress;
    dls_remote_object *object = transfer->piece.object;
    const dls_answer *answer = &transfer->get.answer;
    if (!object->id)
        return progress->version == object->version ? DLS_ARRIVED : replaced(object);
    if (!progress->is_confirming) {
        progress->is_confirming = !(object->is_version_firm && progress->is_version_firm &&
                                    progress->version == object->version);
        return progress->is_confirming ? DLS_GOING_ON : DLS_ARRIVED;
    }
    if (progress->header_checksum != object->header_checksum)
        return replaced(object);
    object->version = answer->version;
    object->is_version_firm = has_firm_version(answer);
    if (progress->version == answer->version)
        return DLS_ARRIVED;
    progress->is_confirming = false;
    progress->received = 0;
    (void)dls_fail_remote(ESTALE, "%s: the server keeps changing its version", object->name);
    return try_again(transfer, true);
}

static dls_outcome judge_body(dls_transfer *transfer)
{
    struct dls_progress *progress = &transfer->progress;
    dls_remote_object *object = transfer->piece.object;
    const dls_get *get = &transfer->get;
    const dls_answer *answer = &get->answer;
    object->session->counts->bytes_fetched += answer->received;
    if (object->size == UINT64_MAX) {
        object->size = answer->object_size;
        object->version = answer->version;
        object->is_version_firm = has_firm_version(answer);
    }
    if (answer->object_size != object->size)
        return replaced(object);
    if (!progress->is_confirming) {
        bool continues = progress->received == 0 || progress->version == answer->version;
        progress->received = continues ? progress->received + answer->received : 0;
        progress->version = answer->version;
        progress->is_version_firm = has_firm_version(answer);
    }
    /* A slow link is no outage. */
    if (progress->received > progress->most_received) {
        progress->most_received = progress->received;
        progress->first_failure = progress->failures = object->session->failing_since = 0;
    }
    if (progress->is_confirming ? answer->received < get->bytes.size
                                : progress->received < wanted(transfer)) {
        (void)dls_refusal_describe(get, object->name);
        return try_again(transfer, true);
    }
    object->session->failing_since = 0;
    follow(&object->session->usual_silence_ns, get->longest_silence);
    follow(&object->session->usual_duration_ns, get->heard - get->began);
    return judge_version(transfer);
}

static dls_outcome follow_redirect(dls_transfer *transfer, const char *url)
{
    struct dls_progress *progress = &transfer->progress;
    const dls_remote_object *object = transfer->piece.object;
    const char *problem = ++progress->redirects > MOST_REDIRECTS ? "in circles" : NULL;
    if (strncasecmp(object->address.url, "https:", 6) == 0 && strncasecmp(url, "https:", 6) != 0)
        problem = "from https to a connection without TLS";
    if (problem)
        (void)dls_fail_remote(EPROTO, "%s: the server redirects %s", object->name, problem);
    return !problem && (progress->redirect = dls_strdup(url)) ? DLS_GOING_ON : DLS_FAILED;
}

static void set_shortcut(dls_remote_object *object, char *url)
{
    dls_free(object->shortcut);
    object->shortcut = url;
    object->shortcut_since = dls_now();
}

static dls_outcome judge_refusal(dls_transfer *transfer)
{
    struct dls_progress *progress = &transfer->progress;
    dls_remote_object *object = transfer->piece.object;
    long status = transfer->get.answer.status;
    uint64_t now = dls_now();
    if (status == 416 && object->size == UINT64_MAX && transfer->piece.offset == 0) {
        object->size = 0;
        return DLS_ARRIVED;
    }
    bool may_pass = dls_refusal_describe(&transfer->get, object->name);
    if (progress->took_shortcut && object->shortcut) {
        object->has_no_shortcut |= !may_pass && now - object->shortcut_since < MILLISECONDS(10000);
        set_shortcut(object, NULL);
    }
    if (progress->took_shortcut && !may_pass)
        return DLS_GOING_ON;
    if (may_pass)
        return try_again(transfer, status != 0);
    if (status == 416)
        return replaced(object);
    if ((status != 400 && status != 401 && status != 403) || progress->was_renewed)
        return DLS_FAILED;
    /* The credentials may have run out, and another transfer may have had them renewed already. */
    if (progress->signings != object->signings && !object->refusal)
        return DLS_GOING_ON;
    progress->was_renewed = true;
    progress->signings = object->signings;
    progress->awaits_address = true;
    return DLS_NEEDS_BETTER_ADDRESS;
}

dls_outcome dls_transfer_judge(dls_transfer *transfer)
{
    struct dls_progress *progress = &transfer->progress;
    dls_remote_object *object = transfer->piece.object;
    const dls_answer *answer = &transfer->get.answer;
    DLS_SCOPED char *followed = progress->redirect;
    progress->redirect = NULL;
    transfer->not_before = 0;
    const char *url = answer->status / 100 == 3 ? dls_get_redirect(&transfer->get) : NULL;
    if (url)
        return follow_redirect(transfer, url);
    progress->redirects = 0;
    if (!answer->has_range)
        return judge_refusal(transfer);
    /* It saves a request each time, and hubs allow only so many. */
    if (followed && !object->has_no_shortcut) {
        set_shortcut(object, followed);
        followed = NULL;
    }
    return judge_body(transfer);
}
