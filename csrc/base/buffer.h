/* Bytes that grow. A zeroed buffer is empty. When memory runs out, the error is set, `failed`
 * stays true and later appends do nothing, so a run of appends needs one check at its end. */
#ifndef DLS_BUFFER_H
#define DLS_BUFFER_H

#include "base/cursor.h"

typedef struct {
    uint8_t *data;
    uint64_t size, capacity;
    bool failed;
} dls_buffer;

/* Makes room for `more` bytes after the end. */
bool dls_buffer_reserve(dls_buffer *buffer, uint64_t more);
void dls_buffer_free(dls_buffer *buffer);

void dls_buffer_put_varint(dls_buffer *buffer, uint64_t value);
void dls_buffer_put_text(dls_buffer *buffer, dls_bytes text);
/* Pads with zeros to a multiple of `alignment`, which is at most 16. */
void dls_buffer_align(dls_buffer *buffer, uint64_t alignment);

static inline void dls_buffer_put(dls_buffer *buffer, const void *data, uint64_t size)
{
    if (size && (size <= buffer->capacity - buffer->size || dls_buffer_reserve(buffer, size))) {
        memcpy(buffer->data + buffer->size, data, size);
        buffer->size += size;
    }
}

static inline void dls_buffer_put_byte(dls_buffer *buffer, uint8_t byte)
{
    dls_buffer_put(buffer, &byte, 1);
}

static inline void dls_buffer_clear(dls_buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

/* Never a null pointer, even for an empty buffer. */
static inline dls_bytes dls_buffer_bytes(const dls_buffer *buffer)
{
    return (dls_bytes){buffer->data ? buffer->data : (const uint8_t *)"", buffer->size};
}

/* For a buffer that holds an array of `type`. */
#define DLS_ITEMS(type, buffer) ((type *)(void *)(buffer)->data)
#define DLS_COUNT(type, buffer) ((buffer)->size / sizeof(type))

#endif
