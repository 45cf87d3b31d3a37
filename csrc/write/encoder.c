#include "write/encoder.h"

#include "base/random.h"

enum {
    MOST_FIXED_ARRAYS = 1 << 16,
    SHAPE_VARIES = 0
};

void dls_encoder_begin(dls_encoder *encoder)
{
    dls_buffer_clear(&encoder->layout);
    dls_buffer_clear(&encoder->values);
    dls_buffer_clear(&encoder->blobs);
    encoder->linked_size = encoder->open_lists = encoder->arrays_seen = 0;
    encoder->has_links = encoder->usual_shapes.failed = false;
}

bool dls_encoder_end(dls_encoder *encoder)
{
    if (encoder->layout.failed || encoder->values.failed || encoder->blobs.failed ||
        encoder->usual_shapes.failed)
        return dls_fail(DLS_NO_MEMORY, "out of memory");
    if (encoder->layout.size + encoder->values.size > DLS_MAX_HEAD)
        return dls_fail(DLS_VALUE, "the small values of one record take over 2 GB; "
                                   "put them in an array, or split the record");
    return true;
}

void dls_encoder_free(dls_encoder *encoder)
{
    dls_buffer_free(&encoder->layout);
    dls_buffer_free(&encoder->values);
    dls_buffer_free(&encoder->blobs);
    dls_buffer_free(&encoder->usual_shapes);
}

void dls_encode_none(dls_encoder *encoder)
{
    dls_buffer_put_byte(&encoder->layout, DLS_NONE);
}

void dls_encode_bool(dls_encoder *encoder, bool value)
{
    dls_buffer_put_byte(&encoder->layout, DLS_BOOL);
    dls_buffer_put_byte(&encoder->values, value);
}

/* Outside lists an integer has a fixed width, which keeps its neighbours at fixed offsets. */
void dls_encode_int(dls_encoder *encoder, int64_t value)
{
    dls_buffer_put_byte(&encoder->layout, encoder->open_lists ? DLS_VARINT : DLS_INT);
    if (encoder->open_lists)
        dls_encode_packed_int(encoder, value);
    else
        dls_buffer_put(&encoder->values, &value, sizeof value);
}

void dls_encode_float(dls_encoder *encoder, double value)
{
    dls_buffer_put_byte(&encoder->layout, DLS_FLOAT);
    dls_encode_packed_float(encoder, value);
}

static bool goes_apart(const dls_encoder *encoder, uint64_t size)
{
    return encoder->apart_from && size >= encoder->apart_from;
}

static void put_payload(dls_encoder *encoder, dls_array_type type, dls_bytes bytes)
{
    dls_buffer *values = &encoder->values;
    bool is_apart = goes_apart(encoder, bytes.size);
    dls_buffer_put_varint(values, bytes.size << 2 | (is_apart ? DLS_APART : DLS_INLINE));
    if (!is_apart) {
        dls_buffer_align(values, dls_item_alignment(type.item_size));
        dls_buffer_put(values, bytes.data, bytes.size);
        return;
    }
    dls_blob blob = {bytes, type.item_size, type.ndim, .ref_at = values->size};
    for (uint32_t axis = 0; axis < type.ndim; axis++)
        blob.shape[axis] = type.shape[axis];
    dls_buffer_put(&encoder->blobs, &blob, sizeof blob);
    dls_buffer_put(values, &(dls_blob_ref){0}, sizeof(dls_blob_ref));
}

static void put_plain_payload(dls_encoder *encoder, dls_bytes bytes)
{
    put_payload(encoder, (dls_array_type){.item_size = 1, .ndim = 1, .shape = &bytes.size}, bytes);
}

void dls_encode_bytes(dls_encoder *encoder, dls_tag tag, dls_bytes bytes)
{
    dls_buffer_put_byte(&encoder->layout, tag);
    put_plain_payload(encoder, bytes);
}

void dls_encode_image(dls_encoder *encoder, dls_bytes mode, dls_bytes file)
{
    dls_buffer_put_byte(&encoder->layout, DLS_IMAGE);
    dls_buffer_put_text(&encoder->layout, mode);
    put_plain_payload(encoder, file);
}

void dls_encode_link(dls_encoder *encoder, dls_bytes mode, dls_bytes path, uint64_t size,
                     int64_t modified_ns)
{
    dls_buffer_put_byte(&encoder->layout, DLS_IMAGE);
    dls_buffer_put_text(&encoder->layout, mode);
    dls_buffer_put_varint(&encoder->values, size << 2 | DLS_LINKED);
    dls_buffer_put(&encoder->values, &modified_ns, sizeof modified_ns);
    dls_buffer_put_text(&encoder->values, path);
    encoder->linked_size += size;
    encoder->has_links = true;
}

static void put_dtype(dls_encoder *encoder, dls_tag tag, dls_bytes dtype, uint64_t item_size)
{
    dls_buffer_put_byte(&encoder->layout, tag);
    dls_buffer_put_text(&encoder->layout, dtype);
    dls_buffer_put_varint(&encoder->layout, item_size);
}

void dls_encode_scalar(dls_encoder *encoder, dls_bytes dtype, dls_bytes item)
{
    put_dtype(encoder, DLS_SCALAR, dtype, item.size);
    dls_buffer_put(&encoder->values, item.data, item.size);
}

/* A shape belongs in the layout as long as the nth array of every record has had it. Once it has
 * varied it goes with the values, so ragged data needs few layouts. */
static bool has_usual_shape(dls_encoder *encoder, dls_array_type type)
{
    if (encoder->open_lists || encoder->arrays_seen == MOST_FIXED_ARRAYS)
        return false;
    uint64_t hash = type.ndim, number = encoder->arrays_seen++;
    for (uint32_t axis = 0; axis < type.ndim; axis++)
        hash = dls_random_mix(hash, type.shape[axis]);
    hash |= 1;
    if (number >= DLS_COUNT(uint64_t, &encoder->usual_shapes)) {
        dls_buffer_put(&encoder->usual_shapes, &hash, sizeof hash);
        return true;
    }
    uint64_t *usual = &DLS_ITEMS(uint64_t, &encoder->usual_shapes)[number];
    if (*usual != hash)
        *usual = SHAPE_VARIES;
    return *usual == hash;
}

void dls_encode_array(dls_encoder *encoder, dls_array_type type, dls_bytes items)
{
    bool is_fixed = has_usual_shape(encoder, type) && !goes_apart(encoder, items.size);
    put_dtype(encoder, is_fixed ? DLS_FIXED_ARRAY : DLS_ARRAY, type.dtype, type.item_size);
    dls_buffer_put_byte(&encoder->layout, (uint8_t)type.ndim);
    for (uint32_t axis = 0; axis < type.ndim; axis++)
        dls_buffer_put_varint(is_fixed ? &encoder->layout : &encoder->values, type.shape[axis]);
    if (!is_fixed) {
        put_payload(encoder, type, items);
        return;
    }
    dls_buffer_align(&encoder->values, dls_item_alignment(type.item_size));
    dls_buffer_put(&encoder->values, items.data, items.size);
}

void dls_encode_fields(dls_encoder *encoder, dls_tag tag, uint32_t count)
{
    dls_buffer_put_byte(&encoder->layout, tag);
    dls_buffer_put(&encoder->layout, &count, sizeof count);
}

void dls_encode_text_key(dls_encoder *encoder, dls_bytes text)
{
    uint64_t marker = text.size << 2 | DLS_INLINE, marker_size = 1;
    while (marker >> 7 * marker_size)
        marker_size++;
    dls_buffer_put_varint(&encoder->layout, 1 + marker_size + text.size);
    dls_buffer_put_byte(&encoder->layout, DLS_STR);
    dls_buffer_put_varint(&encoder->layout, marker);
    dls_buffer_put(&encoder->layout, text.data, text.size);
}

void dls_encode_key(dls_encoder *encoder, const dls_encoder *key)
{
    dls_buffer_put_varint(&encoder->layout, key->layout.size + key->values.size);
    dls_buffer_put(&encoder->layout, key->layout.data, key->layout.size);
    dls_buffer_put(&encoder->layout, key->values.data, key->values.size);
}

void dls_encode_list(dls_encoder *encoder, uint64_t count, dls_list_encoder *list)
{
    list->count_at = encoder->layout.size + 1;
    list->alternatives = 0;
    dls_encode_fields(encoder, DLS_LIST, 0);
    dls_buffer_put_varint(&encoder->values, count);
    encoder->open_lists++;
}

void dls_encode_item(dls_encoder *encoder, dls_list_encoder *list)
{
    list->item_at = encoder->layout.size;
    list->selector_at = encoder->values.size;
    dls_buffer_put_byte(&encoder->values, 0);
}

/* The item's layout has just been appended. It stays only if the list has none like it. */
void dls_encode_item_end(dls_encoder *encoder, dls_list_encoder *list)
{
    dls_buffer *layout = &encoder->layout;
    if (layout->failed || encoder->values.failed)
        return;
    uint64_t first_at = list->count_at + sizeof(uint32_t);
    dls_bytes item = {layout->data + list->item_at, layout->size - list->item_at};
    uint32_t known = (uint32_t)dls_min(list->alternatives, DLS_NEXT_ALTERNATIVE), chosen = 0;
    for (uint32_t start = 0; chosen < known; start = list->ends[chosen++])
        if (dls_bytes_equal(
                item, (dls_bytes){layout->data + first_at + start, list->ends[chosen] - start}))
            break;
    encoder->values.data[list->selector_at] = (uint8_t)chosen;
    if (chosen < known) {
        layout->size = list->item_at;
        return;
    }
    if (chosen < DLS_NEXT_ALTERNATIVE)
        list->ends[chosen] = (uint32_t)(layout->size - first_at);
    list->alternatives++;
}

void dls_encode_list_end(dls_encoder *encoder, dls_list_encoder *list)
{
    encoder->open_lists--;
    if (!encoder->layout.failed)
        memcpy(encoder->layout.data + list->count_at, &list->alternatives, sizeof(uint32_t));
}

void dls_encode_packed_list(dls_encoder *encoder, dls_tag tag, uint64_t count)
{
    dls_encode_fields(encoder, DLS_LIST, 1);
    dls_buffer_put_byte(&encoder->layout, tag);
    dls_buffer_put_varint(&encoder->values, count);
}
