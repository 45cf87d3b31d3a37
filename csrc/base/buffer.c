#include "base/buffer.h"

bool dls_buffer_reserve(dls_buffer *buffer, uint64_t more)
{
    if (buffer->failed)
        return false;
    if (more <= buffer->capacity - buffer->size)
        return true;
    uint64_t capacity = dls_max(buffer->size + more, dls_max(2 * buffer->capacity, 64));
    uint8_t *data = dls_realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        buffer->capacity = buffer->size;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void dls_buffer_free(dls_buffer *buffer)
{
    dls_free(buffer->data);
    *buffer = (dls_buffer){0};
}

void dls_buffer_put_varint(dls_buffer *buffer, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        dls_buffer_put_byte(buffer, (uint8_t)(value | 0x80));
    dls_buffer_put_byte(buffer, (uint8_t)value);
}

void dls_buffer_put_text(dls_buffer *buffer, dls_bytes text)
{
    dls_buffer_put_varint(buffer, text.size);
    dls_buffer_put(buffer, text.data, text.size);
}

void dls_buffer_align(dls_buffer *buffer, uint64_t alignment)
{
    static const uint8_t zeros[16];
    dls_buffer_put(buffer, zeros, -buffer->size & (alignment - 1));
}
