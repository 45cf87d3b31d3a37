/* The writer's buffer may fill up, and its write fail, in the middle of any section. */
#include "sample_store.h"

enum {
    BUFFER_SIZE = 256 << 10 /* of a store in memory */
};

static int writes_tried;

/* Later writes work, so only the failure of the first can keep the store from being committed. */
static int fail_first_write(const char *operation)
{
    return strcmp(operation, "pwrite") == 0 && writes_tried++ == 0 ? ENOSPC : 0;
}

static bool add(dls_writer *writer, uint64_t key_size, uint64_t value_size)
{
    static const uint8_t zeros[BUFFER_SIZE];
    dls_encoder *encoder = dls_writer_encoder(writer);
    dls_encoder_begin(encoder);
    dls_encode_fields(encoder, DLS_DICT, 2);
    dls_encode_text_key(encoder, (dls_bytes){zeros, key_size});
    dls_encode_bytes(encoder, DLS_BYTES, (dls_bytes){zeros, value_size});
    dls_encode_text_key(encoder, TEXT("label"));
    dls_encode_int(encoder, 1);
    return dls_encoder_end(encoder) && dls_writer_add(writer, 5, TEXT("name"));
}

/* The value's size moves the sections before the layouts, and the key's those after. */
static void fail_to_write(uint64_t key_size, uint64_t value_size)
{
    DLS_CLEANUP(dls_encoder_free) dls_encoder manifest = {0};
    DLS_CLEANUP(dls_encoder_free) dls_encoder metadata = {0};
    dls_commit commit = {&manifest, &metadata, TEXT("/root/of/links"), .shard = {.count = 1}};
    dls_writer *writer = dls_writer_open("memory", DLS_IN_MEMORY, false);
    CHECK(writer && encode_empty_dict(&manifest) && encode_empty_dict(&metadata));
    writes_tried = 0;
    dls_sys_fault = fail_first_write;
    CHECK(!(add(writer, key_size, value_size) && add(writer, key_size, 0) && add(writer, 1, 0) &&
            dls_writer_commit(writer, commit)));
    CHECK(!add(writer, 1, 0));
    CHECK(!dls_writer_commit(writer, commit));
    dls_sys_fault = NULL;
    CHECK_EQUAL(dls_error_last()->number, ENOSPC);
    CHECK_EQUAL(writes_tried, 1);
    dls_writer_free(writer);
}

static void a_failed_write_ends_the_store_wherever_it_falls(void)
{
    for (uint64_t spare = 0; spare < 400; spare += 7)
        fail_to_write(1, BUFFER_SIZE - DLS_PAGE - spare);
    for (uint64_t key_size = 1800; key_size < DLS_PAGE; key_size += 5)
        fail_to_write(key_size, BUFFER_SIZE - 2 * DLS_PAGE - 1000);
}

int main(void)
{
    RUN(a_failed_write_ends_the_store_wherever_it_falls);
    return 0;
}
