/* The constants and fixed structures of docs/format.md. */
#ifndef DLS_FORMAT_H
#define DLS_FORMAT_H

#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "dlstore needs a 64-bit little-endian machine"
#endif

#define DLS_MAGIC "\211DLS\r\n\032\n"

enum {
    DLS_VERSION = 1,
    DLS_PAGE = 4096,
    DLS_ALIGNMENT = 16,
    DLS_MAX_SECTIONS = 120,
    DLS_MAX_DEPTH = 200,
    DLS_MAX_DIMS = 64,
    DLS_MAX_CHUNK = 64 << 10,
    DLS_MAX_HEAD = 0x7E000000, /* lz4's own limit */
    DLS_LZ4_MAX_RATIO = 255,
    DLS_OWN_LAYOUT = 0xFFFF,
    DLS_NEXT_ALTERNATIVE = 255,
    DLS_MAX_EMPTY_RECORDS = 1 << 20, /* without an index, where they would take no room at all */
};

/* The most values that the items of a record's lists may hold between them, given the size of the
 * record's values. Items share layouts and some values take no bytes, so without a limit a few
 * kilobytes could stand for billions. */
static inline uint64_t dls_most_listed_values(uint64_t values_size)
{
    return ((uint64_t)1 << 24) + 16 * values_size;
}

enum {
    DLS_FEATURE_LZ4 = 1,
    DLS_FEATURE_LINKS = 2,
    DLS_KNOWN_FEATURES = 3
};

typedef enum {
    DLS_NONE,
    DLS_BOOL,
    DLS_INT,
    DLS_FLOAT,
    DLS_VARINT,
    DLS_BIGINT,
    DLS_STR,
    DLS_BYTES,
    DLS_PATH,
    DLS_IMAGE,
    DLS_SCALAR,
    DLS_FIXED_ARRAY,
    DLS_ARRAY,
    DLS_LIST,
    DLS_TUPLE,
    DLS_DICT,
} dls_tag;

typedef enum {
    DLS_INLINE,
    DLS_APART,
    DLS_LINKED
} dls_storage;

typedef enum {
    DLS_RAW,
    DLS_LZ4,
    DLS_SHUFFLED_LZ4
} dls_codec;

typedef enum {
    DLS_RECORDS,
    DLS_INDEX_SECTION,
    DLS_COLUMNS,
    DLS_ORIGINS,
    DLS_NAME_ENDS,
    DLS_NAMES,
    DLS_METADATA,
    DLS_LAYOUTS,
    DLS_LINK_ROOT,
    DLS_SCHEMA,
    DLS_MANIFEST,
    DLS_CHECKSUMS,
    DLS_SECTION_COUNT,
} dls_section_id;

typedef struct {
    uint64_t offset, size;
} dls_extent;

enum {
    DLS_SECTION_REQUIRED = 1
};

typedef struct {
    char name[12];
    uint32_t flags;
    dls_extent extent;
} dls_section;

typedef struct {
    uint8_t set_id[16];
    uint32_t number, count;
} dls_shard_place;

typedef struct {
    char magic[8];
    uint32_t version, features;
    uint64_t file_size, record_count;
    uint8_t digest[16];
    dls_shard_place shard;
    uint64_t raw_size;
    uint64_t common_form; /* of every record, when there is no index */
    uint32_t section_count;
    uint8_t reserved[36];
    dls_section sections[DLS_MAX_SECTIONS];
    uint8_t padding[120];
    uint64_t checksum;
} dls_header;

_Static_assert(sizeof(dls_header) == DLS_PAGE, "the header is one page");

/* An index entry. The form packs the record's size, whether it has a frame, and its layout. */
typedef struct {
    uint64_t offset, form;
} dls_entry;

#define DLS_FORM_FRAMED ((uint64_t)1 << 47)

static inline uint64_t dls_form_size(uint64_t form)
{
    return form & (DLS_FORM_FRAMED - 1);
}

static inline dls_extent dls_entry_extent(dls_entry entry)
{
    return (dls_extent){entry.offset, dls_form_size(entry.form)};
}

static inline uint32_t dls_form_layout(uint64_t form)
{
    return (uint32_t)(form >> 48);
}

static inline uint64_t dls_form_of_layout(uint32_t layout)
{
    return (uint64_t)layout << 48;
}

/* Ends a record that is more than its bare values. */
typedef struct {
    uint32_t head_stored, head_size, layout_size, codec;
} dls_frame;

/* Among the values, says where a payload that is kept apart lies in its record. */
typedef struct __attribute__((packed)) {
    uint64_t offset, stored;
    uint8_t codec;
} dls_blob_ref;

/* The largest power of two, up to DLS_ALIGNMENT, that divides the size of an array's item. */
static inline uint64_t dls_item_alignment(uint64_t item_size)
{
    uint64_t bits = item_size | DLS_ALIGNMENT;
    return bits & -bits;
}

#endif
