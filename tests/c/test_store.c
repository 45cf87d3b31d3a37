/* From the writer to the reader, and what the reader makes of damaged bytes. */
#include <fcntl.h>

#include "format/checksum.h"
#include "sample_store.h"

static const char PATH[] = "a.dls";
static bool compresses;
static dls_access access_by;

static void records_come_back(void)
{
    CHECK(write_samples(PATH, 0, compresses) && read_samples(PATH, 0, access_by));
    CHECK(write_samples(PATH, 100, compresses) && read_samples(PATH, 100, access_by));
}

static void boxes_come_back(void)
{
    static uint32_t box[MOST_ROWS * COLUMNS];
    CHECK(write_samples(PATH, 4, compresses));
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_view *view = open_samples(PATH, access_by, true);
    dls_record record;
    dls_payload array;
    CHECK(view && dls_view_open(view, 3, &scratch, &record));
    for (uint32_t field = 0; field <= 2; field++)
        CHECK(dls_payload_parse(&record, &record.layout->children[field], &record.values, &array));
    CHECK((array.codec != DLS_RAW) == compresses);

    for (uint64_t trial = 0; trial < 300; trial++) {
        uint64_t start[] = {trial * 37 % MOST_ROWS, trial * 53 % COLUMNS};
        uint64_t count[] = {1 + trial * 11 % (MOST_ROWS - start[0]),
                            1 + trial * 7 % (COLUMNS - start[1])};
        CHECK(dls_payload_read_box(&array, start, count, box));
        for (uint64_t i = 0; i < count[0] * count[1]; i++)
            CHECK_EQUAL(box[i], cell_of(3, start[0] + i / count[1], start[1] + i % count[1]));
    }
    dls_view_release(view);
}

static void check_blames_the_data(void)
{
    CHECK(dls_error_last()->kind == DLS_CORRUPT || dls_error_last()->kind == DLS_FORMAT);
}

static void toggle(int fd, uint64_t offset, uint8_t bits)
{
    uint8_t byte;
    CHECK(dls_read_at(fd, PATH, offset, 1, &byte));
    byte ^= bits;
    CHECK(dls_write_at(fd, PATH, offset, &byte, 1));
}

static void a_flipped_bit_is_noticed(void)
{
    CHECK(write_samples(PATH, 3, compresses));
    DLS_CLEANUP(dls_close) int fd = dls_open(PATH, O_RDWR);
    for (uint64_t offset = 0, size = (uint64_t)lseek(fd, 0, SEEK_END); offset < size; offset++) {
        toggle(fd, offset, 1 << offset % 8);
        CHECK(!read_samples(PATH, 3, access_by));
        check_blames_the_data();
        toggle(fd, offset, 1 << offset % 8);
    }
    CHECK(read_samples(PATH, 3, access_by));
}

static void every_truncation_is_refused(void)
{
    CHECK(write_samples(PATH, 3, compresses));
    DLS_CLEANUP(dls_close) int fd = dls_open(PATH, O_RDWR);
    for (off_t size = lseek(fd, 0, SEEK_END); size-- > 0;) {
        CHECK(ftruncate(fd, size) == 0 && !open_samples(PATH, access_by, true));
        check_blames_the_data();
    }
}

/* Touches every byte that the reader hands out, whatever the layout has become. */
static bool walk(const dls_record *record, const dls_node *node, dls_cursor *values,
                 dls_scratch *scratch)
{
    if (node->tag == DLS_LIST || node->tag == DLS_VARINT)
        return dls_value_skip(record, node, values);
    if (dls_node_has_fields(node)) {
        for (uint32_t i = 0; i < node->count; i++)
            if (!walk(record, &node->children[i], values, scratch))
                return false;
        return true;
    }
    dls_payload payload;
    if (!dls_payload_parse(record, node, values, &payload))
        return false;
    DLS_SCOPED void *exactly_fitting =
        payload.storage == DLS_LINKED ? NULL : dls_alloc(payload.size);
    return exactly_fitting && dls_payload_read(&payload, exactly_fitting);
}

static bool walk_store(void)
{
    dls_view *view = open_samples(PATH, access_by, false);
    bool works = view != NULL;
    for (uint64_t index = 0; works && index < dls_min(view->count, 8); index++) {
        DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
        dls_record record;
        works = dls_view_open(view, index, &scratch, &record) &&
                walk(&record, record.layout, &record.values, &scratch);
    }
    dls_view_release(view);
    return works;
}

static void reseal_header(int fd)
{
    dls_header header;
    CHECK(dls_read_at(fd, PATH, 0, sizeof header, &header));
    header.checksum = dls_checksum_header(&header);
    CHECK(dls_write_at(fd, PATH, 0, &header, sizeof header));
}

/* With checksums out of the way, damage reaches the parsers, and the sanitizers are the judge. */
static void malformed_bytes_stay_in_bounds(void)
{
    CHECK(write_samples(PATH, compresses ? 4 : 3, compresses) && walk_store());
    DLS_CLEANUP(dls_close) int fd = dls_open(PATH, O_RDWR);
    uint64_t refused = 0;
    for (uint64_t offset = 0, size = (uint64_t)lseek(fd, 0, SEEK_END); offset < size; offset++) {
        uint8_t bits = (uint8_t[]){0x01, 0x80, 0xFF, 0x04, 0x10}[(offset + access_by) % 5];
        toggle(fd, offset, bits);
        if (offset < offsetof(dls_header, checksum))
            reseal_header(fd);
        refused += !walk_store();
        toggle(fd, offset, bits);
        if (offset < offsetof(dls_header, checksum))
            reseal_header(fd);
    }
    CHECK(refused > 100 && walk_store());
}

static void run_tests(void)
{
    for (int variant = 0; variant < 4; variant++) {
        compresses = variant & 1;
        access_by = variant & 2 ? DLS_ACCESS_READ : DLS_ACCESS_MMAP;
        printf("%s, %s:\n", compresses ? "lz4" : "raw", variant & 2 ? "read" : "mapped");
        RUN(records_come_back);
        RUN(boxes_come_back);
        RUN(a_flipped_bit_is_noticed);
        RUN(malformed_bytes_stay_in_bounds);
        if (!compresses)
            RUN(every_truncation_is_refused);
    }
    CHECK(unlink(PATH) == 0);
}

int main(void)
{
    in_new_folder(run_tests);
}
