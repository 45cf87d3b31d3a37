/* A web server on loopback that answers as a script says. It is a process of its own, so that the
 * tests' faults, forks and counts of descriptors leave it alone. */
#ifndef DLS_WEB_SERVER_H
#define DLS_WEB_SERVER_H

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/buffer.h"
#include "base/random.h"
#include "check.h"

enum {
    OBJECT_SIZE = 3000000,
    MOST_PATHS = 512,
};

/* For the path /NUMBER, with the header "Key: NUMBER" or none. */
typedef struct {
    int socket;
    uint64_t path, key, first, size;
    uint64_t turn; /* the earlier requests for its path, since the script was set */
} request;

/* Returns whether the connection stays open. */
typedef bool script(const request *request);

static struct {
    script *_Atomic script;
    _Atomic uint64_t turns[MOST_PATHS], content, argument;
    int port;
} * server;

/* Every path has the same bytes, which follow from `content`. */
static inline void fill(uint64_t content, uint64_t offset, uint64_t size, uint8_t *out)
{
    for (uint64_t end = offset + size, count; offset < end; offset += count) {
        uint64_t word = dls_random_mix(content, offset / 8);
        count = dls_min(8 - offset % 8, end - offset);
        out = mempcpy(out, (uint8_t *)&word + offset % 8, count);
    }
}

static inline bool say(const request *request, const void *data, uint64_t size)
{
    return send(request->socket, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* These hang up after `most` bytes. */
static inline bool answer(const request *request, int status, const char *headers, const void *body,
                          uint64_t size, uint64_t most)
{
    char head[512];
    uint64_t length = (uint64_t)snprintf(head, sizeof head,
                                         "HTTP/1.1 %d Hm\r\n%sContent-Length: %" PRIu64 "\r\n\r\n",
                                         status, headers, size);
    return say(request, head, dls_min(length, most)) && most >= length &&
           say(request, body, dls_min(size, most - length)) && most - length >= size;
}

static inline bool answer_range(const request *request, uint64_t most)
{
    char headers[128];
    uint64_t content = server->content;
    DLS_SCOPED uint8_t *body = dls_alloc(request->size);
    CHECK(body);
    fill(content, request->first, request->size, body);
    (void)snprintf(headers, sizeof headers,
                   "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%d\r\nETag: %" PRIu64 "\r\n",
                   request->first, request->first + request->size - 1, OBJECT_SIZE, content);
    return answer(request, 206, headers, body, request->size, most);
}

static inline bool behave(const request *request)
{
    return answer_range(request, UINT64_MAX);
}

static inline bool refuse(const request *request, int status)
{
    return answer(request, status, "", "", 0, UINT64_MAX);
}

/* Until the client hangs up. */
static inline bool stall(const request *request)
{
    (void)!read(request->socket, &(char){0}, 1);
    return false;
}

static inline uint64_t number_after(const char *text, const char *start)
{
    const char *found = text ? strstr(text, start) : NULL;
    return found ? strtoull(found + strlen(start), NULL, 10) : 0;
}

static inline bool receive(request *request)
{
    char text[1024] = "";
    for (size_t size = 0; !strstr(text, "\r\n\r\n"); size = strlen(text))
        if (read(request->socket, text + size, sizeof text - 1 - size) <= 0)
            return false;
    request->path = number_after(text, "GET /");
    request->key = number_after(text, "Key: ");
    request->first = number_after(text, "bytes=");
    request->size =
        dls_min(number_after(strstr(text, "bytes="), "-") + 1, OBJECT_SIZE) - request->first;
    request->turn = server->turns[request->path]++;
    return true;
}

static inline void *converse(void *socket)
{
    request request = {.socket = (int)(intptr_t)socket};
    setsockopt(request.socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (receive(&request) && atomic_load(&server->script)(&request))
        ;
    close(request.socket);
    return NULL;
}

static inline void set_script(script *script)
{
    for (int i = 0; i < MOST_PATHS; i++)
        server->turns[i] = 0;
    server->script = script;
}

/* It ends with the test. */
static inline void start_server(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    server = mmap(NULL, sizeof *server, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(server != MAP_FAILED && bind(listener, (void *)&address, sizeof address) == 0 &&
          listen(listener, 1024) == 0 &&
          getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    server->port = ntohs(address.sin_port);
    if (fork() == 0)
        for (prctl(PR_SET_PDEATHSIG, SIGKILL);;) {
            pthread_t thread;
            intptr_t socket = accept(listener, NULL, NULL);
            CHECK(pthread_create(&thread, NULL, converse, (void *)socket) == 0);
            pthread_detach(thread);
        }
    close(listener);
}

#endif
