#include "remote/answer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/sys.h"

enum {
    LONGEST_HEADER = 512,
    LONGEST_PAGE = 256 << 10, /* of a redirect or a refusal */
};

static bool parse_size(const char *text, uint64_t *size)
{
    char *end;
    *size = strtoull(text, &end, 10);
    return end > text && *size <= INT64_MAX;
}

static void note(dls_answer *answer, dls_extent asked, long status, const char *name,
                 const char *value)
{
    bool is_modified = strcasecmp(name, "last-modified") == 0;
    if (is_modified || strcasecmp(name, "etag") == 0)
        answer->version += XXH3_64bits(value, strlen(value));
    if (is_modified || strcasecmp(name, "date") == 0)
        *(is_modified ? &answer->modified : &answer->date) = dls_curl.getdate(value, NULL);
    uint64_t number;
    if (strcasecmp(name, "retry-after") == 0 && parse_size(value, &number))
        answer->retry_after_ns = dls_min(number, 3600) * 1000000000;
    if (strcasecmp(name, "x-amz-bucket-region") == 0)
        (void)snprintf(answer->region, sizeof answer->region, "%s", value);
    /* A server may answer a range that covers all of an object with the object. */
    if (status == 200 && strcasecmp(name, "content-length") == 0)
        answer->names_range = parse_size(value, &answer->object_size) && asked.offset == 0 &&
                              answer->object_size <= asked.size;
    const char *total = strchr(value, '/');
    if (status == 206 && strcasecmp(name, "content-range") == 0)
        answer->names_range = total && strncasecmp(value, "bytes ", strlen("bytes ")) == 0 &&
                              parse_size(value + strlen("bytes "), &number) &&
                              number == asked.offset && parse_size(total + 1, &answer->object_size);
}

void dls_answer_add_header(dls_answer *answer, dls_extent asked, long status, const char *data,
                           size_t size)
{
    char line[LONGEST_HEADER], *colon;
    if (answer->status) /* a trailer */
        return;
    *(char *)mempcpy(line, data, dls_min(size, sizeof line - 1)) = '\0';
    line[strcspn(line, "\r\n")] = '\0';
    if (!*line && status < 200) {
        *answer = (dls_answer){0};
    } else if (!*line) {
        answer->status = status;
        answer->has_range = answer->names_range;
    } else if ((colon = strchr(line, ':'))) {
        *colon++ = '\0';
        note(answer, asked, status, line, colon + strspn(colon, " \t"));
    }
}

size_t dls_answer_add_body(dls_answer *answer, dls_extent asked, const char *data, size_t size,
                           uint8_t *out)
{
    /* A success without the range brings the whole object. */
    uint64_t most = answer->has_range ? asked.size : answer->status >= 300 ? LONGEST_PAGE : 0;
    size = dls_min(size, most - answer->received);
    if (answer->has_range)
        memcpy(out + answer->received, data, size);
    else if (answer->received < sizeof answer->text)
        memcpy(answer->text + answer->received, data,
               dls_min(size, sizeof answer->text - 1 - answer->received));
    answer->received += size;
    return size;
}
