/* Each way in which a header, a layout or a record can be malformed is refused, for its own
 * reason. Records lie in memory of exactly their size, so that the sanitizer sees their end. */
#include "check.h"
#include "format/chunk.h"
#include "format/header.h"
#include "store/payload.h"

#define BYTES(literal) ((dls_bytes){(const uint8_t *)(literal), sizeof(literal) - 1})
#define U32(low) low "\0\0\0"
#define U64(low) low "\0\0\0\0\0\0\0"
#define LARGEST "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F"

static bool failed_with(bool succeeded, const char *reason)
{
    return !succeeded && strstr(dls_error_last()->text, reason);
}

/* Of a store with one page of records, and then its checksum. */
static bool parse_header(void (*change)(dls_header *, dls_extent *, uint64_t), uint64_t number)
{
    dls_header header = {.file_size = 2 * DLS_PAGE + 4, .record_count = 2, .common_form = 8};
    dls_extent sections[DLS_SECTION_COUNT] = {
        [DLS_RECORDS] = {DLS_PAGE, 24}, [DLS_CHECKSUMS] = {2 * DLS_PAGE, 4}};
    change(&header, sections, number);
    dls_header_seal(&header, sections);
    return dls_header_parse(&header, header.file_size, sections);
}

#define CHANGE(name, statement)                                                                    \
    static void name(dls_header *header, dls_extent *sections, uint64_t number)                    \
    {                                                                                              \
        (void)header, (void)sections, (void)number;                                                \
        statement;                                                                                 \
    }

CHANGE(count, header->record_count = number)
CHANGE(form, header->common_form = number)
CHANGE(file_size, header->file_size = number)
CHANGE(features, header->features = (uint32_t)number)
CHANGE(checksums_at, sections[DLS_CHECKSUMS].offset = number)
CHANGE(checksums_size, sections[DLS_CHECKSUMS].size = number)
CHANGE(records_at, sections[DLS_RECORDS].offset = number)
CHANGE(records_size, sections[DLS_RECORDS].size = number)
CHANGE(short_section, sections[number] = ((dls_extent){DLS_PAGE + 32, 8}))

static void headers(void)
{
    CHECK(parse_header(count, 2) && parse_header(count, 0));
    CHECK(failed_with(parse_header(count, 3), "record count"));
    CHECK(failed_with(parse_header(count, DLS_FORM_FRAMED), "record count"));
    CHECK(failed_with(parse_header(form, 9), "record count"));
    CHECK(failed_with(parse_header(form, 25), "record count"));
    CHECK(failed_with(parse_header(records_at, DLS_PAGE + 16), "record count"));
    CHECK(failed_with(parse_header(short_section, DLS_INDEX_SECTION), "record count"));
    CHECK(failed_with(parse_header(short_section, DLS_ORIGINS), "record count"));
    CHECK(failed_with(parse_header(short_section, DLS_NAME_ENDS), "record count"));
    CHECK(failed_with(parse_header(features, 4), "needs features 0x4"));
    CHECK(failed_with(parse_header(file_size, 2 * DLS_PAGE + 8), "do not cover"));
    CHECK(failed_with(parse_header(checksums_at, 16), "do not cover"));
    CHECK(failed_with(parse_header(checksums_at, DLS_PAGE + 16), "do not cover"));
    CHECK(failed_with(parse_header(checksums_at, 3 * DLS_PAGE), "do not cover"));
    CHECK(failed_with(parse_header(checksums_size, 8), "do not cover"));
    CHECK(failed_with(parse_header(records_at, 16), "outside the file"));
    CHECK(failed_with(parse_header(records_at, 3 * DLS_PAGE), "outside the file"));
    CHECK(failed_with(parse_header(records_size, DLS_PAGE + 1), "outside the file"));
}

static bool parse_layout(dls_bytes bytes)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_SCOPED uint8_t *copy = dls_alloc(bytes.size);
    dls_cursor cursor = dls_cursor_over(memcpy(copy, bytes.data, bytes.size), bytes.size);
    return dls_layout_parse(&cursor, &scratch, &(dls_node){0});
}

static bool parse_nested(uint64_t depth)
{
    uint8_t layout[5 * (DLS_MAX_DEPTH + 1) + 1] = {0};
    for (uint64_t i = 0; i < depth; i++)
        memcpy(layout + 5 * i, (uint8_t[]){DLS_TUPLE, 1}, 2);
    return parse_layout((dls_bytes){layout, 5 * depth + 1});
}

static void layouts(void)
{
    dls_bytes whole = BYTES("\x0F" U32("\2") "\1a\x0B\3|u1\1\2\3\4\1b\x09\1L");
    CHECK(parse_layout(whole));
    for (uint64_t size = 0; size < whole.size; size++)
        CHECK(failed_with(parse_layout((dls_bytes){whole.data, size}), "malformed"));
    CHECK(parse_nested(DLS_MAX_DEPTH));
    CHECK(failed_with(parse_nested(DLS_MAX_DEPTH + 1), "too deeply"));
    CHECK(failed_with(parse_layout(BYTES("\x10")), "unknown tag"));
    CHECK(failed_with(parse_layout(BYTES("\x0E\xFF\xFF\xFF\xFF")), "cut short"));
    CHECK(failed_with(parse_layout(BYTES("\x0C\0\1\x41")), "too many axes"));
    CHECK(failed_with(parse_layout(BYTES("\x0A\0" LARGEST)), "impossibly large"));
    CHECK(failed_with(parse_layout(BYTES("\x0B\0\2\2\0" LARGEST)), "impossibly large"));
    CHECK(failed_with(parse_layout(BYTES("\x0B\0\0\2" LARGEST LARGEST)), "impossibly large"));
    CHECK(failed_with(parse_layout(BYTES("\x09\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\1")),
                      "does not end"));
}

/* Reads a record that is one payload, or else passes over it. */
static bool read_as(dls_bytes layout, uint64_t form, dls_bytes bytes)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_SCOPED uint8_t *map = dls_alloc(DLS_PAGE + bytes.size);
    memcpy(map + DLS_PAGE, bytes.data, bytes.size);
    _Atomic uint64_t checked = UINT64_MAX;
    dls_node root;
    dls_cursor cursor = dls_cursor_over(layout.data, layout.size);
    CHECK(dls_layout_parse(&cursor, &scratch, &root));
    dls_store store = {.file = {map, .checked = &checked}, .layouts = &root, .layout_count = 1};
    dls_record record;
    dls_payload payload;
    if (!dls_record_open(&store, (dls_entry){DLS_PAGE, bytes.size | form}, &scratch, &record))
        return false;
    if (record.layout->tag >= DLS_LIST)
        return dls_value_skip(&record, record.layout, &record.values);
    return dls_payload_parse(&record, record.layout, &record.values, &payload) &&
           dls_payload_view(&payload, &scratch);
}

static bool read_framed(dls_bytes head, dls_frame frame, uint32_t layout)
{
    uint8_t record[64];
    memcpy(mempcpy(record, head.data, head.size), &frame, sizeof frame);
    return read_as(BYTES("\1"), DLS_FORM_FRAMED | dls_form_of_layout(layout),
                   (dls_bytes){record, head.size + sizeof frame});
}

static void frames(void)
{
    dls_bytes zeros = BYTES("\x1F\0\1\0\0\x50\0\0\0\0\0"); /* 25 of them, in lz4 */
    CHECK(read_framed(zeros, (dls_frame){11, 11, 0, DLS_RAW}, 0));
    CHECK(read_framed(zeros, (dls_frame){11, 25, 1, DLS_LZ4}, DLS_OWN_LAYOUT));
    CHECK(failed_with(read_framed(zeros, (dls_frame){11, 26, 0, DLS_LZ4}, 0), "does not expand"));
    CHECK(failed_with(read_framed(zeros, (dls_frame){11, 11, 0, DLS_RAW}, 1), "unknown layout"));
    CHECK(failed_with(read_framed(zeros, (dls_frame){11, 11, 0, DLS_RAW}, DLS_OWN_LAYOUT), "past"));
    dls_frame misfits[] = {
        {27, 27, 0, DLS_RAW},  {10, 10, 0, DLS_RAW},   {11, UINT32_MAX, 0, DLS_LZ4},
        {11, 11, 12, DLS_RAW}, {11, 12, 0, DLS_RAW},   {11, 25, 0, DLS_SHUFFLED_LZ4},
        {11, 11, 0, DLS_LZ4},  {11, 4000, 0, DLS_LZ4},
    };
    for (size_t i = 0; i < sizeof misfits / sizeof *misfits; i++)
        CHECK(failed_with(read_framed(zeros, misfits[i], 0), "frame does not fit"));
    CHECK(failed_with(read_as(BYTES("\1"), DLS_FORM_FRAMED, zeros), "shorter than its frame"));
    CHECK(failed_with(read_as(BYTES("\1"), dls_form_of_layout(DLS_OWN_LAYOUT), zeros), "unknown"));
}

static void values(void)
{
    dls_bytes layout =
        BYTES("\x0E" U32("\4") "\x0D" U32("\2") "\4\6\x0D" U32("\1") "\3\x0C\0\2\1\x09\0");
    dls_bytes whole = BYTES("\2\0\x81\1\1\4a\1" U64("\0") "\1\x08xy\6" U64("\0") "\1p");
    CHECK(read_as(layout, 0, whole));
    for (uint64_t size = 0; size < whole.size; size++)
        CHECK(failed_with(read_as(layout, 0, (dls_bytes){whole.data, size}), "malformed"));
    CHECK(failed_with(read_as(layout, 0, BYTES("\1\2")), "has no layout"));
    CHECK(failed_with(read_as(layout, 0, BYTES("\1\xFF")), "has no layout"));
    CHECK(failed_with(read_as(layout, 0, BYTES(LARGEST)), "longer than its record"));
    CHECK(failed_with(read_as(BYTES("\7"), 0, BYTES("\2")), "unknown kind"));
    CHECK(failed_with(read_as(BYTES("\x09\0"), 0, BYTES("\3")), "unknown kind"));
    CHECK(failed_with(read_as(BYTES("\7"), 0, BYTES("\5\0")), "runs past"));
    CHECK(failed_with(read_as(BYTES("\x0C\0\2\1"), 0, BYTES("\1\4xy")), "does not fit its shape"));
    CHECK(failed_with(read_as(BYTES("\x0C\0\x10\1"), 0, BYTES("\1\x40")), "runs past"));
    CHECK(failed_with(read_as(BYTES("\x0E" U32("\2") "\1\x0B\0\4\0"), 0, BYTES("\1")), "past"));
}

/* An array of `size` one-byte items, below 32, with 32 bytes of room for its blob. */
static bool read_apart(uint8_t size, dls_bytes blob, dls_blob_ref ref)
{
    struct __attribute__((packed)) {
        uint8_t blobs[32], length, marker;
        dls_blob_ref ref;
        dls_frame frame;
    } record = {{0}, size, (uint8_t)(size << 2 | DLS_APART), ref, {19, 19, 0, DLS_RAW}};
    memcpy(record.blobs, blob.data, blob.size);
    return read_as(BYTES("\x0C\0\1\1"), DLS_FORM_FRAMED,
                   (dls_bytes){(const uint8_t *)&record, sizeof record});
}

static bool read_chunks(uint8_t size, dls_bytes blob, dls_codec codec)
{
    return read_apart(size, blob, (dls_blob_ref){0, blob.size, codec});
}

static void blobs(void)
{
    dls_blob_ref misfits[] = {{48, 4, DLS_RAW}, {32, 4, DLS_RAW}, {0, 0, DLS_LZ4},
                              {8, 4, DLS_RAW},  {0, 4, 3},        {0, 5, DLS_RAW}};
    CHECK(read_apart(4, BYTES(""), (dls_blob_ref){16, 4, DLS_RAW}));
    for (size_t i = 0; i < sizeof misfits / sizeof *misfits; i++)
        CHECK(failed_with(read_apart(4, BYTES(""), misfits[i]), "does not fit its record"));

    dls_bytes zeros = BYTES("\x1F\0\1\0\0\x50\0\0\0\0\0" U64("\x0B") U32("\x19"));
    CHECK(read_chunks(25, zeros, DLS_LZ4));
    CHECK(read_chunks(3, BYTES("abc" U64("\2") U64("\3") U32("\2")), DLS_LZ4));
    CHECK(failed_with(read_chunks(25, zeros, DLS_SHUFFLED_LZ4), "never shuffled"));
    CHECK(failed_with(read_chunks(26, zeros, DLS_LZ4), "outside its payload"));
    struct {
        dls_bytes blob;
        const char *reason;
    } cases[] = {
        {BYTES("ab"), "cut short"},
        {BYTES("abc" U32("\3")), "cut short"},
        {BYTES("abc" U64("\3") U32("\0")), "does not fit its array"},
        {BYTES("abc" U64("\3") U32("\4")), "does not fit its array"},
        {BYTES("abc" U64("\0") U32("\3")), "outside its payload"},
        {BYTES("abc" U64("\4") U32("\3")), "outside its payload"},
        {BYTES("abcd" U64("\4") U32("\3")), "larger than its data"},
        {BYTES("ab" U64("\2") U32("\3")), "does not expand"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        CHECK(failed_with(read_chunks(3, cases[i].blob, DLS_LZ4), cases[i].reason));
}

static void grids(void)
{
    uint64_t shape[] = {1 << 20, 2};
    CHECK(dls_grid_complete(&(dls_grid){2, 1, shape, .chunk_shape = {DLS_MAX_CHUNK, 1}}));
    dls_grid misfits[] = {{2, 1, shape, .chunk_shape = {DLS_MAX_CHUNK + 1, 1}},
                          {2, 1, shape, .chunk_shape = {DLS_MAX_CHUNK, 2}},
                          {2, 0, shape, .chunk_shape = {1, 1}}};
    for (size_t i = 0; i < sizeof misfits / sizeof *misfits; i++)
        CHECK(failed_with(dls_grid_complete(&misfits[i]), "too large"));
}

int main(void)
{
    RUN(headers);
    RUN(layouts);
    RUN(frames);
    RUN(values);
    RUN(blobs);
    RUN(grids);
    return 0;
}
