/* The fetcher, against a server that misbehaves. `make test` runs this under ThreadSanitizer as
 * well. */
#include <dlfcn.h>
#include <netdb.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "remote/curl.h"
#include "remote/fetch.h"
#include "sample_store.h"
#include "web_server.h"

#define MILLISECONDS(count) ((uint64_t)(count)*1000000)
#define SCOPED_SESSION DLS_CLEANUP(end_session) dls_session *

enum {
    PAGES = OBJECT_SIZE / DLS_PAGE + 1,
    LONG_MS = 60000,
    CALLERS = 4,
    SLOW_PATH = 7, /* its server has a name, whose look-up ends only when that is allowed */
};

static _Atomic uint64_t signings, renewals, failing_renewals;
static atomic_bool is_looking_up, may_look_up;

/* For libcurl. No name leaves the process. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    for (is_looking_up = true; strcmp(name, "slow.test") == 0 && !may_look_up;)
        usleep(1000);
    return real("127.0.0.1", service, req, pai);
}

/* Stands for the GIL. */
static pthread_mutex_t program_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_program_lock;

static void *begin_wait(void)
{
    return has_program_lock && pthread_mutex_unlock(&program_lock) == 0 ? &program_lock : NULL;
}

static void end_wait(void *lock)
{
    pthread_mutex_lock(lock);
}

static bool sign(const dls_remote_object *object, bool was_refused, dls_signed *address)
{
    char url[64], key[64];
    pthread_mutex_lock(&program_lock);
    pthread_mutex_unlock(&program_lock);
    signings++;
    if (was_refused && failing_renewals && failing_renewals--)
        return dls_fail_remote(ECONNRESET, "no keys just now");
    bool is_slow = object->session->key == SLOW_PATH;
    (void)snprintf(url, sizeof url, "http://%s:%d/%u", is_slow ? "slow.test" : "127.0.0.1",
                   server->port, is_slow ? SLOW_PATH : object->number);
    renewals += was_refused;
    (void)snprintf(key, sizeof key, "Key: %" PRIu64 "\n", atomic_load(&renewals));
    *address = (dls_signed){dls_strdup(url), dls_strdup(key), dls_strdup(""),
                            dls_strdup(""),  dls_strdup(""),  UINT64_MAX};
    return address->url && address->headers && address->authorities && address->authority_folder &&
           address->proxy;
}

static dls_session *new_session(script *script, uint64_t patience_ms)
{
    set_script(script);
    dls_cache *cache = dls_cache_new(memfd_create("disk", 0), DLS_SMALLEST_RING, false,
                                     memfd_create("memory", 0), DLS_SMALLEST_RING);
    dls_session *session = cache ? dls_session_new(cache, 0, 0, MILLISECONDS(patience_ms)) : NULL;
    dls_cache_release(cache);
    return session;
}

static void end_session(dls_session **session)
{
    dls_session_release(*session);
}

static dls_remote_object *add(dls_session *session)
{
    dls_remote_object *object = session ? dls_session_add(session, "the object") : NULL;
    CHECK(object || dls_sys_fault);
    return object;
}

/* As for a store whose header came from its set's index. */
static dls_remote_object *add_opened(dls_session *session)
{
    dls_remote_object *object = add(session);
    if (!object)
        return NULL;
    object->size = OBJECT_SIZE;
    object->id = dls_random_mix(server->content, object->number) | 1;
    fill(server->content, offsetof(dls_header, checksum), sizeof object->header_checksum,
         (uint8_t *)&object->header_checksum);
    return object;
}

static void expect_bytes(uint64_t content, dls_piece piece)
{
    DLS_SCOPED uint8_t *expected = calloc(piece.size, 1);
    fill(content, piece.offset, dls_min(piece.size, OBJECT_SIZE - piece.offset), expected);
    CHECK(memcmp(piece.out, expected, piece.size) == 0);
}

/* False where the core reports an error. Wrong data ends the test. */
static bool read_pages(dls_remote_object *object, uint64_t first, uint64_t count, dls_route route)
{
    uint64_t content = server->content;
    DLS_SCOPED uint8_t *out = malloc(count * DLS_PAGE);
    dls_piece piece = {object, first * DLS_PAGE, count * DLS_PAGE, out, route};
    if (!dls_fetch(&piece, 1))
        return false;
    expect_bytes(content, piece);
    return true;
}

static bool read_some(dls_remote_object *object)
{
    return read_pages(object, 1, 16, DLS_PAST_CACHE);
}

static bool failed_with(int number)
{
    return dls_error_last()->kind == DLS_REMOTE && dls_error_last()->number == number;
}

/* A reader on a thread of its own. */
typedef struct {
    dls_remote_object *object;
    pthread_t thread;
    atomic_bool is_cancelled;
    uint64_t number;
} reader;

static void start(reader *reader, void *(*run)(void *))
{
    CHECK(pthread_create(&reader->thread, NULL, run, reader) == 0);
}

static void cancel(reader *reader)
{
    reader->is_cancelled = true;
    CHECK(pthread_join(reader->thread, NULL) == 0);
}

static void *read_in_vain(void *argument)
{
    reader *self = argument;
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {.cancelled = &self->is_cancelled};
    dls_purpose_begin(&purpose);
    CHECK(!read_pages(self->object, 1, 16, DLS_THROUGH_CACHE) && failed_with(ECANCELED));
    return NULL;
}

static void await_requests(uint64_t path, uint64_t count)
{
    while (server->turns[path] < count)
        usleep(1000);
}

static void the_cache_saves_requests(void)
{
    SCOPED_SESSION session = new_session(behave, LONG_MS);
    dls_remote_object *object = add_opened(session);
    CHECK(read_pages(object, 0, PAGES, DLS_PAST_CACHE));
    CHECK(read_pages(object, PAGES - 40, 40, DLS_THROUGH_CACHE));
    uint64_t requests = session->counts->requests;
    CHECK(read_pages(object, PAGES - 30, 30, DLS_THROUGH_CACHE));
    CHECK_EQUAL(session->counts->requests, requests);
    CHECK(read_pages(object, PAGES - 30, 30, DLS_INTO_CACHE));
    CHECK_EQUAL(session->counts->requests, requests + 1);
}

static void what_came_since_a_piece_was_planned_is_not_fetched_again(void)
{
    SCOPED_SESSION session = new_session(behave, LONG_MS);
    dls_remote_object *object = add_opened(session);
    CHECK(read_pages(object, 10, 20, DLS_THROUGH_CACHE));
    CHECK(read_pages(object, 50, 16, DLS_THROUGH_CACHE));
    uint64_t before = session->counts->bytes_fetched;
    CHECK(dls_fetch(&(dls_piece){object, 0, (uint64_t)80 * DLS_PAGE, NULL, DLS_THROUGH_CACHE}, 1));
    CHECK(read_pages(object, 0, 80, DLS_THROUGH_CACHE));
    CHECK_EQUAL(session->counts->bytes_fetched - before, (uint64_t)44 * DLS_PAGE);
}

static bool be_moody(const request *request)
{
    uint64_t draw = dls_random_mix(request->path, request->turn);
    switch (dls_random_below(draw, 16)) {
    case 0:
        return refuse(request, 503);
    case 1:
        return answer_range(request, draw % 100);
    case 2:
        return answer_range(request, draw % request->size);
    default:
        return behave(request);
    }
}

static void *read_at_random(void *argument)
{
    reader *self = argument;
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {&self->is_cancelled, .turn = self->number};
    dls_purpose_begin(&purpose);
    for (uint64_t i = 0;; i++) {
        uint64_t draw = dls_random_mix(self->number, i), first = draw % PAGES;
        uint64_t count = 1 + dls_random_below(draw, dls_min(PAGES - first, i % 8 ? 20 : 400));
        if (!read_pages(self->object, first, count, (dls_route)(i % 3)))
            break;
    }
    CHECK(failed_with(ECANCELED));
    return NULL;
}

static void readers_get_the_right_bytes_among_faults(void)
{
    SCOPED_SESSION session = new_session(be_moody, LONG_MS);
    dls_remote_object *object = add_opened(session);
    for (uint64_t round = 0; round < 3; round++) {
        reader readers[CALLERS];
        for (uint64_t i = 0; i < CALLERS; i++) {
            readers[i] = (reader){object, .number = round * CALLERS + i};
            start(&readers[i], read_at_random);
        }
        await_requests(0, 80 * (round + 1));
        for (int i = 0; i < CALLERS; i++)
            cancel(&readers[i]);
    }
    CHECK(session->counts->retries > 10);
}

/* The first answer for each path is cut after that many bytes. */
static bool cut_once(const request *request)
{
    return answer_range(request, request->turn ? UINT64_MAX : request->path);
}

static bool redirect(const request *request, uint64_t most)
{
    static const char page[3000] = {[0 ... 2999] = 'x'}; /* it quotes a long signed URL */
    if (request->path == MOST_PATHS - 1)
        return behave(request);
    return answer(request, 302, "Location: /511\r\n", page, sizeof page, most);
}

static bool cut_a_redirect_once(const request *request)
{
    return redirect(request, request->turn ? UINT64_MAX : request->path);
}

static void open_many(script *script)
{
    SCOPED_SESSION session = new_session(script, LONG_MS);
    static uint8_t out[110][64];
    dls_piece pieces[110];
    session->counts->bytes_fetched = 1; /* or it would have little patience */
    for (int i = 0; i < 110; i++)
        pieces[i] = (dls_piece){add(session), 0, sizeof *out, out[i], DLS_PAST_CACHE};
    CHECK(dls_fetch(pieces, 110));
    for (int i = 0; i < 110; i++) {
        expect_bytes(server->content, pieces[i]);
        CHECK_EQUAL(pieces[i].object->size, OBJECT_SIZE);
    }
}

static void an_answer_may_be_cut_at_any_byte(void)
{
    open_many(cut_once);
}

static void a_redirect_may_be_long_or_cut(void)
{
    open_many(cut_a_redirect_once);
}

static bool stall_once(const request *request)
{
    return request->turn ? behave(request) : answer_range(request, 30000) || stall(request);
}

static void a_stall_is_asked_again_from_where_it_struck(void)
{
    SCOPED_SESSION session = new_session(stall_once, LONG_MS);
    session->usual_silence_ns = 0;
    CHECK(read_some(add(session)) && session->counts->retries > 0);
    CHECK_EQUAL(session->counts->bytes_fetched, 16 * DLS_PAGE);
}

static bool trickle(const request *request)
{
    return answer_range(request, 6000);
}

static void a_transfer_that_gets_on_is_not_given_up(void)
{
    SCOPED_SESSION session = new_session(trickle, 1000);
    CHECK(read_some(add(session)) && session->counts->retries > 10);
}

static bool change_and_cut(const request *request)
{
    server->content++;
    return answer_range(request, 6000);
}

static bool be_busy(const request *request)
{
    return refuse(request, 503);
}

static void lasting_faults_end(void)
{
    script *scripts[] = {be_busy, stall, change_and_cut};
    int numbers[] = {EBUSY, ETIMEDOUT, ECONNRESET};
    for (int i = 0; i < 3; i++) {
        SCOPED_SESSION session = new_session(scripts[i], 100);
        CHECK(!read_some(add(session)) && strstr(dls_error_last()->text, "gave up"));
        CHECK(failed_with(numbers[i]) || failed_with(ETIMEDOUT)); /* on a busy machine */
    }
}

static void an_earlier_outage_does_not_use_up_the_patience(void)
{
    SCOPED_SESSION session = new_session(be_busy, 150);
    dls_remote_object *object = add(session);
    CHECK(!read_some(object));
    usleep(200000);
    uint64_t began = dls_now();
    CHECK(!read_some(object) && dls_now() - began >= session->patience_ns);
}

static bool hang_up(const request *request)
{
    (void)request;
    return false;
}

/* As when a dataset was unpickled, and has had all from the cache so far. */
static void a_store_that_was_opened_gets_all_the_patience(void)
{
    SCOPED_SESSION session = new_session(hang_up, 1200);
    uint64_t began = dls_now();
    CHECK(!read_some(add_opened(session)) && dls_now() - began >= session->patience_ns);
}

static bool want_a_new_key(const request *request)
{
    return request->key >= server->argument ? behave(request) : refuse(request, 403);
}

static void refused_keys_are_renewed_once(void)
{
    SCOPED_SESSION session = new_session(want_a_new_key, LONG_MS);
    dls_remote_object *object = add_opened(session);
    for (uint64_t failures = 0; failures < 3; failures++) {
        server->argument = renewals + 1;
        failing_renewals = failures;
        CHECK(read_pages(object, 0, failures ? 1 : PAGES, DLS_PAST_CACHE));
    }
    server->argument = UINT64_MAX;
    signings = 0;
    CHECK(!read_some(object) && failed_with(EACCES));
    CHECK_EQUAL(signings, 1);
}

static bool replace_midway(const request *request)
{
    server->content += request->turn == 1;
    return answer_range(request, request->turn ? UINT64_MAX : 30000);
}

static void an_object_that_is_replaced_midway_is_an_error(void)
{
    for (int is_opened = 0; is_opened < 2; is_opened++) {
        SCOPED_SESSION session = new_session(replace_midway, LONG_MS);
        dls_remote_object *object = is_opened ? add_opened(session) : add(session);
        CHECK(!read_pages(object, 1, 16, is_opened ? DLS_THROUGH_CACHE : DLS_PAST_CACHE));
        CHECK(failed_with(ESTALE));
        bool is_there[16];
        dls_cache_find(session->cache, (dls_pages){object->id, 1, 16}, 0, is_there);
        CHECK(!memchr(is_there, true, sizeof is_there));
    }
}

static const char *const ODD_RANGES[] = {
    "",
    "Content-Range: bytes 0-3/*\r\n",
    "Content-Range: bytes 0-3/-1\r\n",
    "Content-Range: bytes 0-3/99999999999999999999999\r\n",
    "Content-Range: bytes */100\r\n",
    "Content-Range: bytes 1-4/100\r\n",
    "Content-Range: lines 0-3/100\r\n",
};

static bool give_an_odd_range(const request *request)
{
    return answer(request, 206, ODD_RANGES[request->path], "data", 4, UINT64_MAX);
}

static void odd_ranges_are_refused(void)
{
    SCOPED_SESSION session = new_session(give_an_odd_range, LONG_MS);
    for (size_t i = 0; i < sizeof ODD_RANGES / sizeof *ODD_RANGES; i++) {
        dls_piece piece = {add(session), 0, 4, (uint8_t[4]){0}, DLS_PAST_CACHE};
        CHECK(!dls_fetch(&piece, 1) && failed_with(EPROTO));
    }
}

static void a_cancelled_reader_leaves_its_pages_to_the_next(void)
{
    SCOPED_SESSION session = new_session(stall_once, LONG_MS);
    session->usual_silence_ns = session->usual_duration_ns = MILLISECONDS(LONG_MS);
    reader first = {.object = add_opened(session)};
    start(&first, read_in_vain);
    await_requests(0, 1);
    cancel(&first);
    CHECK(read_pages(first.object, 1, 16, DLS_THROUGH_CACHE));
}

/* libcurl cannot end a GET before its look-up has ended. */
static void a_slow_name_holds_nobody_else_up(void)
{
    SCOPED_SESSION session = new_session(behave, LONG_MS);
    SCOPED_SESSION slow = new_session(behave, 20);
    slow->key = SLOW_PATH;
    reader waiting = {.object = add_opened(slow)};
    is_looking_up = false;
    start(&waiting, read_in_vain);
    while (!is_looking_up)
        usleep(1000);
    usleep(50000); /* past its time for a stall */
    CHECK(read_some(add(session)));
    cancel(&waiting);
    CHECK(read_some(add(session)));
    may_look_up = true;
}

static const char *_Atomic refused;
static _Atomic int64_t countdown = -1;

static int inject(const char *operation)
{
    const char *name = refused;
    return (name && strcmp(operation, name) == 0) || countdown-- == 0 ? EIO : 0;
}

/* Idle threads leave before a fork, and close their connections. */
static void await_no_threads(void)
{
    while (count_entries("/proc/self/task") > OWN_THREADS) {
        pid_t child = fork();
        if (child == 0)
            syscall(SYS_exit_group, 0);
        CHECK(waitpid(child, NULL, 0) == child);
    }
}

static void each_allocation_and_system_call_may_fail(void)
{
    await_no_threads();
    uint64_t descriptors = count_entries("/proc/self/fd"), failures = 0;
    for (int64_t nth = 0, left = -1; left < 0; nth++) {
        countdown = nth;
        SCOPED_SESSION session = new_session(behave, LONG_MS);
        dls_remote_object *object = add_opened(session);
        bool worked = object && read_pages(object, 1, 2, DLS_THROUGH_CACHE);
        left = atomic_exchange(&countdown, -1);
        CHECK(worked || (left < 0 && dls_error_last()->kind != DLS_OK));
        CHECK(!object || read_pages(object, 1, 4, DLS_THROUGH_CACHE));
        failures += !worked;
        await_no_threads();
    }
    CHECK(failures > 10);
    CHECK_EQUAL(count_entries("/proc/self/fd"), descriptors);
}

static void without_threads_the_caller_fetches_and_lets_the_signer_run(void)
{
    SCOPED_SESSION session = new_session(behave, LONG_MS);
    await_no_threads();
    refused = "pthread_create";
    /* As for a task whose pool has no thread either. */
    static atomic_bool is_cancelled;
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {.cancelled = &is_cancelled};
    dls_purpose_begin(&purpose);
    has_program_lock = pthread_mutex_lock(&program_lock) == 0;
    CHECK(read_some(add(session)));
    has_program_lock = pthread_mutex_unlock(&program_lock) != 0;
    refused = NULL;
}

static bool stall_one_path(const request *request)
{
    return request->path == 0 ? stall(request) : be_moody(request);
}

static void parent_and_child_read_on_after_a_fork(void)
{
    SCOPED_SESSION session = new_session(stall_one_path, LONG_MS);
    reader stalled = {.object = add_opened(session)};
    dls_remote_object *object = add_opened(session);
    start(&stalled, read_in_vain);
    await_requests(0, 1);
    for (uint64_t round = 0; round < 8; round++) {
        CHECK(read_pages(object, round * 20, 30, DLS_THROUGH_CACHE));
        int status;
        pid_t child = fork();
        if (child == 0) {
#ifndef __SANITIZE_THREAD__ /* which lets such a child start no thread */
            CHECK(read_pages(object, round * 20, 60, DLS_THROUGH_CACHE));
#endif
            syscall(SYS_exit_group, 0);
        }
        CHECK(read_pages(object, round * 20 + 10, 60, DLS_THROUGH_CACHE));
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    cancel(&stalled);
}

int main(void)
{
    start_server();
    CHECK(dls_curl_load("libcurl.so.4"));
    dls_fetch_hooks = (struct dls_fetch_hooks){sign, begin_wait, NULL, end_wait};
    dls_sys_fault = inject;
    RUN(the_cache_saves_requests);
    RUN(what_came_since_a_piece_was_planned_is_not_fetched_again);
    RUN(readers_get_the_right_bytes_among_faults);
    RUN(an_answer_may_be_cut_at_any_byte);
    RUN(a_redirect_may_be_long_or_cut);
    RUN(a_stall_is_asked_again_from_where_it_struck);
    RUN(a_transfer_that_gets_on_is_not_given_up);
    RUN(lasting_faults_end);
    RUN(an_earlier_outage_does_not_use_up_the_patience);
    RUN(a_store_that_was_opened_gets_all_the_patience);
    RUN(refused_keys_are_renewed_once);
    RUN(an_object_that_is_replaced_midway_is_an_error);
    RUN(odd_ranges_are_refused);
    RUN(a_cancelled_reader_leaves_its_pages_to_the_next);
    RUN(a_slow_name_holds_nobody_else_up);
    RUN(each_allocation_and_system_call_may_fail);
    RUN(without_threads_the_caller_fetches_and_lets_the_signer_run);
    RUN(parent_and_child_read_on_after_a_fork);
    await_no_threads();
}
