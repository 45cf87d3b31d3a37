/* A server's answer, as libcurl hands it over, and the error that is made of it.
 *
 *     | u16 status | u8 offset | u8 size - 1 | u8 failure | u8 chunk - 1 | headers | body | */
#include "fuzz.h"

#include <ctype.h>

#include "remote/refusal.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint16_t status;
        uint8_t offset, last, failure, chunk;
    } prefix;
    dls_cursor input = dls_cursor_over(data, size);
    REQUIRE(dls_curl_load("libcurl.so.4"));
    if (!dls_cursor_copy(&input, sizeof prefix, &prefix))
        return 0;
    dls_get get = {.bytes = {prefix.offset, prefix.last + 1U}};
    dls_answer *answer = &get.answer;
    DLS_SCOPED uint8_t *out = dls_alloc(get.bytes.size);

    const char *at = (const char *)input.at, *end = at + dls_cursor_left(&input), *newline;
    for (; !answer->status && (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1)
        dls_answer_add_header(answer, get.bytes, prefix.status % 1000, at,
                              (size_t)(newline + 1 - at));
    const char *body = at;
    for (size_t chunk; at < end; at += chunk) {
        chunk = dls_min(prefix.chunk + 1U, (size_t)(end - at));
        if (dls_answer_add_body(answer, get.bytes, at, chunk, out) < chunk)
            break;
    }
    if (answer->has_range) {
        REQUIRE(answer->status == 206 || (answer->status == 200 && get.bytes.offset == 0));
        REQUIRE(answer->object_size <= INT64_MAX && memcmp(out, body, answer->received) == 0);
    }

    /* Of the server's words, only a code and a region may be shown, as plain words. */
    answer->failure = prefix.failure;
    (void)dls_refusal_describe(&get, "name");
    const char *text = dls_error_last()->text;
    REQUIRE(dls_error_last()->kind == DLS_REMOTE && strlen(text) < 256);
    REQUIRE(!strstr(text, " SECRET") || memmem(data, size, ">SECRET", 7) ||
            strstr(answer->region, "SECRET"));
    while (*text)
        REQUIRE(isprint((unsigned char)*text++));
    return 0;
}
