/* The gate between untrusted bytes and pointers: every read is checked against the end. */
#ifndef DLS_CURSOR_H
#define DLS_CURSOR_H

#include <string.h>

#include "base/sys.h"

#define dls_fail_malformed(what) dls_fail(DLS_CORRUPT, "malformed data: %s", what)

typedef struct {
    const uint8_t *data;
    uint64_t size;
} dls_bytes;

static inline bool dls_bytes_equal(dls_bytes a, dls_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

typedef struct {
    const uint8_t *start, *at, *end;
    uint64_t listed_values, blob_bytes; /* that a record's bytes so far have stood for */
} dls_cursor;

static inline dls_cursor dls_cursor_over(const uint8_t *data, uint64_t size)
{
    return (dls_cursor){data, data, data + size, 0, 0};
}

static inline uint64_t dls_cursor_left(const dls_cursor *cursor)
{
    return (uint64_t)(cursor->end - cursor->at);
}

DLS_CHECKED static inline bool dls_cursor_take(dls_cursor *cursor, uint64_t size,
                                               const uint8_t **out)
{
    if (DLS_UNLIKELY(size > dls_cursor_left(cursor)))
        return dls_fail_malformed("a value runs past its record");
    *out = cursor->at;
    cursor->at += size;
    return true;
}

DLS_CHECKED static inline bool dls_cursor_copy(dls_cursor *cursor, uint64_t size, void *out)
{
    const uint8_t *data = cursor->at;
    if (!dls_cursor_take(cursor, size, &data))
        return false;
    memcpy(out, data, size);
    return true;
}

DLS_CHECKED static inline bool dls_cursor_align(dls_cursor *cursor, uint64_t alignment)
{
    const uint8_t *padding;
    return dls_cursor_take(cursor, (uint64_t)(cursor->start - cursor->at) & (alignment - 1),
                           &padding);
}

DLS_CHECKED static inline bool dls_cursor_varint(dls_cursor *cursor, uint64_t *out)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        uint8_t byte = *cursor->at++;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            *out = value;
            return true;
        }
    }
    return dls_fail_malformed("a number does not end");
}

DLS_CHECKED static inline bool dls_cursor_signed_varint(dls_cursor *cursor, int64_t *out)
{
    uint64_t zigzag = 0;
    bool is_read = dls_cursor_varint(cursor, &zigzag);
    *out = (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
    return is_read;
}

/* A varint size, then that many bytes. */
DLS_CHECKED static inline bool dls_cursor_text(dls_cursor *cursor, dls_bytes *out)
{
    return dls_cursor_varint(cursor, &out->size) && dls_cursor_take(cursor, out->size, &out->data);
}

#endif
