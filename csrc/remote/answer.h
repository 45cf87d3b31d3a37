/* What a server says to a GET of a range. None of it is trusted. */
#ifndef DLS_ANSWER_H
#define DLS_ANSWER_H

#include "format/format.h"
#include "remote/curl.h"

/* Zero one for each GET. The first two count only whole headers: some versions of libcurl take a
 * cut among them for their end. */
typedef struct {
    long status;       /* 0 without an answer */
    bool has_range;    /* the body is the bytes that were asked for, or their start */
    bool names_range;  /* the headers so far say so */
    CURLcode failure;  /* of the connection */
    uint64_t received; /* of the body */
    uint64_t object_size;
    uint64_t version; /* a hash of the ETag and the time of the last change; 0 without both */
    time_t modified, date;
    uint64_t retry_after_ns;
    char region[32];
    char text[1024]; /* the start of a refusal's body, which may quote secrets */
} dls_answer;

/* One line, with its ending. `status` is that of the last status line. */
void dls_answer_add_header(dls_answer *answer, dls_extent asked, long status, const char *data,
                           size_t size);

/* The range goes to `out`. Returns less than `size` once no more is wanted. */
size_t dls_answer_add_body(dls_answer *answer, dls_extent asked, const char *data, size_t size,
                           uint8_t *out);

#endif
