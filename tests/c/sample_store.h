/* A store whose every value follows from its record's number, for the tests of the core.
 * Record i is (i, bytes, a 2-D uint32 array, [floats]); every fourth has a large array. */
#ifndef DLS_SAMPLE_STORE_H
#define DLS_SAMPLE_STORE_H

#include <dirent.h>
#include <unistd.h>

#include "check.h"
#include "store/payload.h"
#include "view/kinds.h"
#include "write/writer.h"

#define TEXT(literal) ((dls_bytes){(const uint8_t *)(literal), sizeof(literal) - 1})

enum {
    COLUMNS = 130,
    MOST_ROWS = 140,
    FIELDS = 4
};

static const uint8_t LETTERS[] = "abcdefghijklmnopqrstuvwxyz";

static inline uint64_t rows_of(uint64_t record)
{
    return record % 4 == 3 ? MOST_ROWS : record % 4;
}

static inline uint32_t cell_of(uint64_t record, uint64_t row, uint64_t column)
{
    return (uint32_t)(record * 70001 + row * 300 + column / 8);
}

static inline bool add_sample(dls_writer *writer, uint64_t record)
{
    static uint32_t cells[MOST_ROWS * COLUMNS];
    uint64_t shape[] = {rows_of(record), COLUMNS};
    for (uint64_t i = 0; i < shape[0] * COLUMNS; i++)
        cells[i] = cell_of(record, i / COLUMNS, i % COLUMNS);

    dls_encoder *encoder = dls_writer_encoder(writer);
    dls_encoder_begin(encoder);
    dls_encode_fields(encoder, DLS_TUPLE, FIELDS);
    dls_encode_int(encoder, (int64_t)record);
    dls_encode_bytes(encoder, DLS_BYTES, (dls_bytes){LETTERS, record % 26});
    dls_encode_array(encoder, (dls_array_type){TEXT("<u4"), sizeof *cells, 2, shape},
                     (dls_bytes){(const uint8_t *)cells, shape[0] * COLUMNS * sizeof *cells});
    dls_encode_packed_list(encoder, DLS_FLOAT, 1 + record % 3);
    for (uint64_t i = 0; i <= record % 3; i++)
        dls_encode_packed_float(encoder, 0.5);
    return dls_encoder_end(encoder) && dls_writer_add(writer, record ^ 1, TEXT("name"));
}

static inline bool encode_empty_dict(dls_encoder *encoder)
{
    dls_encoder_begin(encoder);
    dls_encode_fields(encoder, DLS_DICT, 0);
    return dls_encoder_end(encoder);
}

static inline bool commit_samples(dls_writer *writer)
{
    DLS_CLEANUP(dls_encoder_free) dls_encoder manifest = {0};
    DLS_CLEANUP(dls_encoder_free) dls_encoder metadata = {0};
    return encode_empty_dict(&manifest) && encode_empty_dict(&metadata) &&
           dls_writer_commit(writer, (dls_commit){&manifest, &metadata, .shard = {.count = 1}});
}

static inline bool write_samples(const char *path, uint64_t count, bool compresses)
{
    dls_writer *writer = dls_writer_open(path, DLS_REPLACE, compresses);
    bool works = writer != NULL;
    for (uint64_t record = 0; works && record < count; record++)
        works = add_sample(writer, record);
    works = works && commit_samples(writer);
    dls_writer_free(writer);
    return works;
}

static inline dls_view *open_samples(const char *path, dls_access access, bool verifies)
{
    return dls_shards_open(&(dls_shard_source){path, .fd = -1}, 1,
                           (dls_open_options){access, verifies});
}

static inline const void *view_field(dls_record *record, uint32_t field, dls_scratch *scratch,
                                     dls_payload *payload)
{
    if (!dls_payload_parse(record, &record->layout->children[field], &record->values, payload))
        return NULL;
    return dls_payload_view(payload, scratch);
}

/* False where the core reports an error. Wrong data ends the test. */
static inline bool read_sample(const dls_view *view, uint64_t index)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_record record;
    dls_payload payload;
    const void *data;
    if (!dls_view_open(view, index, &scratch, &record))
        return false;
    CHECK(record.layout->tag == DLS_TUPLE && record.layout->count == FIELDS);

    if (!(data = view_field(&record, 0, &scratch, &payload)))
        return false;
    CHECK(payload.size == sizeof index && memcmp(data, &index, sizeof index) == 0);
    if (!(data = view_field(&record, 1, &scratch, &payload)))
        return false;
    CHECK(payload.size == index % 26 && memcmp(data, LETTERS, payload.size) == 0);
    if (!(data = view_field(&record, 2, &scratch, &payload)))
        return false;
    CHECK(payload.ndim == 2 && payload.shape[0] == rows_of(index) && payload.shape[1] == COLUMNS);
    for (uint64_t i = 0; i < rows_of(index) * COLUMNS; i++)
        CHECK_EQUAL(((const uint32_t *)data)[i], cell_of(index, i / COLUMNS, i % COLUMNS));

    CHECK(dls_value_skip(&record, &record.layout->children[3], &record.values));
    CHECK_EQUAL(dls_cursor_left(&record.values), 0);
    return true;
}

/* Opens a store, reads all of it and closes it. */
static inline bool read_samples(const char *path, uint64_t count, dls_access access)
{
    dls_view *view = open_samples(path, access, true);
    bool works = view != NULL;
    CHECK(!view || view->count == count);
    for (uint64_t index = 0; works && index < count; index++)
        works = read_sample(view, index);
    dls_view_release(view);
    return works;
}

static inline uint64_t count_entries(const char *folder)
{
    uint64_t count = 0;
    DIR *entries = opendir(folder);
    CHECK(entries);
    while (readdir(entries))
        count++;
    closedir(entries);
    return count - 2;
}

/* Runs the tests in a new folder, which they must leave empty. /tmp is often in memory. */
static inline void in_new_folder(void (*tests)(void))
{
    char folder[] = "/var/tmp/dlstore-test-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    tests();
    CHECK(rmdir(folder) == 0);
}

#endif
