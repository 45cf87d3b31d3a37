/* Builds one record in memory, value by value, depth first. Nothing reaches a file from here, so
 * a record that turns out to be unstorable leaves no trace. A zeroed encoder is ready to use. */
#ifndef DLS_ENCODER_H
#define DLS_ENCODER_H

#include "base/buffer.h"
#include "format/layout.h"

/* A large payload. It is not copied: its bytes must stay until the record is written. */
typedef struct {
    dls_bytes bytes;
    uint64_t item_size;
    uint32_t ndim;
    uint64_t shape[DLS_MAX_DIMS];
    uint64_t ref_at; /* where its dls_blob_ref goes in the values */
} dls_blob;

typedef struct {
    dls_buffer layout, values, blobs;
    uint64_t apart_from;  /* payloads of this size become blobs; 0 means none do */
    uint64_t linked_size; /* of the files that the record links to */
    bool has_links;
    uint32_t open_lists, arrays_seen;
    dls_buffer usual_shapes; /* a hash for each array outside lists; lasts from record to record */
} dls_encoder;

void dls_encoder_begin(dls_encoder *encoder);
/* Fails if memory ran out at any point, or the record is too large. */
bool dls_encoder_end(dls_encoder *encoder) DLS_CHECKED;
void dls_encoder_free(dls_encoder *encoder);

void dls_encode_none(dls_encoder *encoder);
void dls_encode_bool(dls_encoder *encoder, bool value);
void dls_encode_int(dls_encoder *encoder, int64_t value);
void dls_encode_float(dls_encoder *encoder, double value);
/* For DLS_BIGINT, DLS_STR, DLS_BYTES and DLS_PATH. */
void dls_encode_bytes(dls_encoder *encoder, dls_tag tag, dls_bytes bytes);
void dls_encode_image(dls_encoder *encoder, dls_bytes mode, dls_bytes file);
void dls_encode_link(dls_encoder *encoder, dls_bytes mode, dls_bytes path, uint64_t size,
                     int64_t modified_ns);
void dls_encode_scalar(dls_encoder *encoder, dls_bytes dtype, dls_bytes item);
void dls_encode_array(dls_encoder *encoder, dls_array_type type, dls_bytes items);

/* Begins a tuple or a dict. Its values follow, in a dict each after its key. */
void dls_encode_fields(dls_encoder *encoder, dls_tag tag, uint32_t count);
void dls_encode_text_key(dls_encoder *encoder, dls_bytes text);
/* `key` holds the key as a record of its own, without blobs. */
void dls_encode_key(dls_encoder *encoder, const dls_encoder *key);

typedef struct {
    uint64_t count_at, item_at, selector_at;
    uint32_t alternatives;
    uint32_t ends[DLS_NEXT_ALTERNATIVE]; /* of their layouts, counted from the first one's start */
} dls_list_encoder;

/* Each item goes between dls_encode_item and dls_encode_item_end. */
void dls_encode_list(dls_encoder *encoder, uint64_t count, dls_list_encoder *list);
void dls_encode_item(dls_encoder *encoder, dls_list_encoder *list);
void dls_encode_item_end(dls_encoder *encoder, dls_list_encoder *list);
void dls_encode_list_end(dls_encoder *encoder, dls_list_encoder *list);

/* A list of nothing but DLS_FLOAT, or nothing but DLS_VARINT, must take this form instead. */
void dls_encode_packed_list(dls_encoder *encoder, dls_tag tag, uint64_t count);

static inline void dls_encode_packed_float(dls_encoder *encoder, double value)
{
    dls_buffer_put(&encoder->values, &value, sizeof value);
}

static inline void dls_encode_packed_int(dls_encoder *encoder, int64_t value)
{
    dls_buffer_put_varint(&encoder->values, (uint64_t)value << 1 ^ -(uint64_t)(value < 0));
}

#endif
