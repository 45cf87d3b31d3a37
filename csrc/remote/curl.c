#include "remote/curl.h"

#include <dlfcn.h>
#include <errno.h>

struct dls_curl dls_curl;

#define FIND(name) &&(found.name = dlsym(handle, "curl_" #name))

bool dls_curl_load(const char *library)
{
    struct dls_curl found;
    if (dls_curl.global_init)
        return true;
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (!(handle DLS_CURL_FUNCTIONS(FIND)))
        return dls_fail_remote(ELIBACC, "reading URLs needs libcurl: %s", dlerror());
    if (found.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return dls_fail_remote(ELIBBAD, "libcurl could not start");
    dls_curl = found;
    return true;
}
