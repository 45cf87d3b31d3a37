/* The module dlstore._curl, which is never imported. It is linked to libcurl, so that the loader,
 * or a wheel that bundles it, says where that is; see remote/curl.h. */
#include <curl/curl.h>

__attribute__((visibility("default"))) char *dls_curl_version(void)
{
    return curl_version();
}
