/* libcurl, loaded when it is first needed. With the libraries that it needs in turn, it would slow
 * every import down, and could fail it for people who read only local files. */
#ifndef DLS_CURL_H
#define DLS_CURL_H

#define CURL_DISABLE_TYPECHECK
#define CURL_DISABLE_DEPRECATION /* their successors are newer than some systems' libcurl */
#include <curl/curl.h>

#include "base/error.h"

/* These have macros of the same names. */
#undef curl_easy_setopt
#undef curl_easy_getinfo
#undef curl_multi_setopt

// clang-format off
#define DLS_CURL_FUNCTIONS(X)                                                                      \
    X(global_init) X(free) X(getdate) X(slist_append) X(slist_free_all)                            \
    X(url) X(url_set) X(url_get) X(url_cleanup)                                                    \
    X(easy_init) X(easy_setopt) X(easy_getinfo) X(easy_strerror) X(easy_cleanup)                   \
    X(multi_init) X(multi_setopt) X(multi_add_handle) X(multi_remove_handle)                       \
    X(multi_socket_action) X(multi_info_read) X(multi_cleanup)
// clang-format on

#define DLS_CURL_MEMBER(name) __typeof__(curl_##name) *(name);
extern struct dls_curl {
    DLS_CURL_FUNCTIONS(DLS_CURL_MEMBER)
} dls_curl;

/* `library` is libcurl, or is linked to it. One thread at a time, since it reads the environment.
 */
bool dls_curl_load(const char *library) DLS_CHECKED;

#endif
