#include "remote/http.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum {
    MOST_EVENTS = 128,
    MOST_CONNECTIONS = 160,
    RECEIVE_BUFFER = 120 << 10, /* more would be a mapping of its own for each GET */
    LONGEST_LOOKUP_MS = 30000,
    MILLISECOND = 1000000,
};

struct dls_client {
    CURLM *multi;
    int epoll;
    uint64_t timer; /* when libcurl wants to be called */
    uint32_t resolving;
};

static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *data, void *own)
{
    (void)easy, (void)own;
    const dls_client *client = data;
    struct epoll_event event = {(what & CURL_POLL_IN ? EPOLLIN : 0) |
                                    (what & CURL_POLL_OUT ? EPOLLOUT : 0),
                                .data.fd = socket};
    /* A socket that could not be added shows as a stall. */
    if (what == CURL_POLL_REMOVE)
        epoll_ctl(client->epoll, EPOLL_CTL_DEL, socket, NULL);
    else if (epoll_ctl(client->epoll, EPOLL_CTL_MOD, socket, &event) < 0)
        epoll_ctl(client->epoll, EPOLL_CTL_ADD, socket, &event);
    return 0;
}

static int set_timer(CURLM *multi, long milliseconds, void *client)
{
    (void)multi;
    ((dls_client *)client)->timer =
        milliseconds < 0 ? UINT64_MAX : dls_now() + (uint64_t)milliseconds * MILLISECOND;
    return 0;
}

dls_client *dls_client_new(void)
{
    dls_client *client = dls_alloc(sizeof *client);
    if (!client)
        return NULL;
    *client =
        (dls_client){dls_curl.multi_init(), DLS_SYS(epoll_create1, EPOLL_CLOEXEC), UINT64_MAX, 0};
    if (!client->multi || client->epoll < 0) {
        dls_error_set_system(client->multi ? errno : ENOMEM, "a connection");
        dls_client_free(client);
        return NULL;
    }
    dls_curl.multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    dls_curl.multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    dls_curl.multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    dls_curl.multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    dls_curl.multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)MOST_CONNECTIONS);
    return client;
}

void dls_client_free(dls_client *client)
{
    dls_curl.multi_cleanup(client->multi);
    dls_close(&client->epoll);
    dls_free(client);
}

void dls_client_wait(dls_client *client, int wake_fd, uint64_t until)
{
    uint64_t now = dls_now(), end = dls_min(until, client->timer);
    struct pollfd watched[] = {{client->epoll, POLLIN, 0}, {wake_fd, POLLIN, 0}};
    if (end > now)
        poll(watched, 2, (int)dls_min((end - now + MILLISECOND - 1) / MILLISECOND, 1000));
}

void dls_client_work(dls_client *client)
{
    struct epoll_event events[MOST_EVENTS];
    int count = epoll_wait(client->epoll, events, MOST_EVENTS, 0), running;
    for (int i = 0; i < count; i++)
        dls_curl.multi_socket_action(client->multi, events[i].data.fd,
                                     (events[i].events & EPOLLIN ? CURL_CSELECT_IN : 0) |
                                         (events[i].events & EPOLLOUT ? CURL_CSELECT_OUT : 0),
                                     &running);
    if (client->timer <= dls_now()) {
        /* libcurl does not always set it again after a call that came a little early. */
        client->timer = dls_now() + (uint64_t)20 * MILLISECOND;
        dls_curl.multi_socket_action(client->multi, CURL_SOCKET_TIMEOUT, 0, &running);
    }
}

dls_get *dls_client_finished(dls_client *client)
{
    int left;
    const CURLMsg *message = dls_curl.multi_info_read(client->multi, &left);
    if (!message)
        return NULL;
    dls_get *get;
    dls_curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &get);
    get->answer.failure = message->data.result;
    dls_get_stop(get);
    return get;
}

bool dls_client_is_resolving(const dls_client *client)
{
    return client->resolving > 0;
}

static void set_resolving(dls_get *get, bool is_resolving)
{
    get->client->resolving += (uint32_t)is_resolving - get->is_resolving;
    get->is_resolving = is_resolving;
}

static int on_resolving(void *state, void *reserved, void *get)
{
    (void)state, (void)reserved;
    set_resolving(get, true);
    return 0;
}

static int on_socket(void *get, curl_socket_t socket, curlsocktype purpose)
{
    (void)purpose;
    set_resolving(get, false);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

/* A forked child has the socket too, and would keep the connection open. */
static int close_socket(void *unused, curl_socket_t socket)
{
    (void)unused;
    shutdown(socket, SHUT_RDWR);
    return close(socket);
}

static void hear(dls_get *get)
{
    uint64_t now = dls_now();
    set_resolving(get, false);
    get->longest_silence = dls_max(get->longest_silence, now - get->heard);
    get->heard = now;
}

static size_t on_header(const char *data, size_t one, size_t size, void *argument)
{
    (void)one;
    dls_get *get = argument;
    long status = 0;
    hear(get);
    dls_curl.easy_getinfo(get->easy, CURLINFO_RESPONSE_CODE, &status);
    dls_answer_add_header(&get->answer, get->bytes, status, data, size);
    return size;
}

/* Returning less ends the GET. */
static size_t on_body(const char *data, size_t one, size_t size, void *argument)
{
    (void)one;
    dls_get *get = argument;
    hear(get);
    return dls_answer_add_body(&get->answer, get->bytes, data, size, get->out);
}

#define SET(option, value) (dls_curl.easy_setopt(get->easy, CURLOPT_##option, value) == CURLE_OK)

static bool set_up(dls_get *get)
{
    /* HTTP/2 would put all GETs on one connection, and a bucket gives each only so much. */
    bool is_set = (get->easy = dls_curl.easy_init()) && SET(PRIVATE, get) && SET(NOSIGNAL, 1L) &&
                  SET(PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) &&
                  SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(USERAGENT, "dlstore") &&
                  SET(PATH_AS_IS, 1L) && SET(BUFFERSIZE, (long)RECEIVE_BUFFER) &&
                  SET(DNS_SHUFFLE_ADDRESSES, 1L) && SET(DNS_CACHE_TIMEOUT, 1L) &&
                  SET(NOPROXY, "") && SET(SUPPRESS_CONNECT_HEADERS, 1L) &&
                  SET(ERRORBUFFER, get->detail) && SET(HEADERFUNCTION, on_header) &&
                  SET(HEADERDATA, get) && SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, get) &&
                  SET(RESOLVER_START_FUNCTION, on_resolving) && SET(RESOLVER_START_DATA, get) &&
                  SET(SOCKOPTFUNCTION, on_socket) && SET(SOCKOPTDATA, get) &&
                  SET(CLOSESOCKETFUNCTION, close_socket);
    if (!is_set)
        dls_get_free(get);
    return is_set;
}

static bool have_one_origin(const char *first, const char *second)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *a = dls_curl.url(), *b = dls_curl.url();
    bool is_same = a && b && dls_curl.url_set(a, CURLUPART_URL, first, 0) == CURLUE_OK &&
                   dls_curl.url_set(b, CURLUPART_URL, second, 0) == CURLUE_OK;
    for (size_t i = 0; is_same && i < sizeof parts / sizeof *parts; i++) {
        char *x = NULL, *y = NULL;
        is_same = dls_curl.url_get(a, parts[i], &x, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                  dls_curl.url_get(b, parts[i], &y, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                  strcasecmp(x, y) == 0;
        dls_curl.free(x);
        dls_curl.free(y);
    }
    dls_curl.url_cleanup(a);
    dls_curl.url_cleanup(b);
    return is_same;
}

static bool set_headers(dls_get *get, const char *lines)
{
    dls_curl.slist_free_all(get->headers);
    get->headers = NULL;
    DLS_SCOPED char *copy = dls_strdup(lines);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n")) && *line;) {
        struct curl_slist *longer = dls_curl.slist_append(get->headers, line);
        if (!longer)
            return false;
        get->headers = longer;
    }
    return copy && SET(HTTPHEADER, get->headers);
}

bool dls_get_begin(dls_get *get, dls_client *client, const dls_signed *address, const char *url,
                   dls_extent bytes, uint8_t *out)
{
    char range[48];
    (void)snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, bytes.offset,
                   bytes.offset + bytes.size - 1);
    get->bytes = bytes;
    get->out = out;
    get->began = get->heard = dls_now();
    get->longest_silence = 0;
    get->answer = (dls_answer){0};
    /* With a proxy set, even to none, libcurl leaves the environment alone. It keeps certificates
     * between connections only if they come from a file, with no folder beside it. */
    bool trusts_own = *address->authorities || *address->authority_folder;
    if (get->trusts_own && !trusts_own) /* only a new handle has libcurl's own again */
        dls_get_free(get);
    get->trusts_own = trusts_own;
    if (!(get->easy || set_up(get)) || !SET(URL, url ? url : address->url) || !SET(RANGE, range) ||
        !SET(PROXY, address->proxy) ||
        (trusts_own &&
         !(SET(CAINFO, *address->authorities ? address->authorities : NULL) &&
           SET(CAPATH, *address->authority_folder ? address->authority_folder : NULL))) ||
        !set_headers(get, !url || have_one_origin(url, address->url) ? address->headers : "") ||
        dls_curl.multi_add_handle(client->multi, get->easy) != CURLM_OK)
        return dls_fail_remote(ENOMEM, "libcurl could not make a request");
    get->client = client;
    return true;
}

/* Behind a SOCKS proxy the look-up follows the socket, and nothing tells of its end. */
bool dls_get_is_resolving(const dls_get *get)
{
    return get->is_resolving && dls_now() - get->began < (uint64_t)LONGEST_LOOKUP_MS * MILLISECOND;
}

void dls_get_stop(dls_get *get)
{
    if (!get->client)
        return;
    dls_curl.multi_remove_handle(get->client->multi, get->easy);
    set_resolving(get, false);
    get->client = NULL;
}

void dls_get_free(dls_get *get)
{
    dls_get_stop(get);
    dls_curl.easy_cleanup(get->easy);
    dls_curl.slist_free_all(get->headers);
    get->easy = NULL;
    get->headers = NULL;
}

const char *dls_get_redirect(const dls_get *get)
{
    const char *url = NULL;
    dls_curl.easy_getinfo(get->easy, CURLINFO_REDIRECT_URL, &url);
    return url;
}
