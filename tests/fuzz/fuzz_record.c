/* One record: its layout, frame, values and lz4 chunks. It lies in memory of exactly its size, so
 * that a read of one byte too many is seen, as it would not be inside a mapping.
 *
 *     | u8 key | u8 framed | u16 layout size; 0 if the record has its own | layout | record | */
#include "fuzz.h"

#include "base/random.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint8_t key, is_framed;
        uint16_t layout_size;
    } prefix;
    dls_cursor input = dls_cursor_over(data, size);
    const uint8_t *layout_bytes;
    if (!dls_cursor_copy(&input, sizeof prefix, &prefix) ||
        !dls_cursor_take(&input, prefix.layout_size, &layout_bytes))
        return 0;

    DLS_CLEANUP(dls_scratch_free) dls_scratch memory = {0};
    DLS_SCOPED uint8_t *copy = dls_alloc(prefix.layout_size);
    dls_cursor cursor =
        dls_cursor_over(memcpy(copy, layout_bytes, prefix.layout_size), prefix.layout_size);
    dls_node layout;
    if (prefix.layout_size && !dls_layout_parse(&cursor, &memory, &layout))
        return 0;

    uint64_t record_size = dls_cursor_left(&input), words = record_size / DLS_PAGE / 64 + 2;
    DLS_SCOPED uint8_t *map = dls_alloc(DLS_PAGE + record_size);
    DLS_SCOPED void *checked = dls_alloc(words * sizeof(uint64_t));
    memcpy(map + DLS_PAGE, input.at, record_size);
    dls_store store = {
        .file = {map, memset(checked, 0xFF, words * sizeof(uint64_t)), .path = "record", .fd = -1},
        .sections[DLS_RECORDS] = {DLS_PAGE, record_size},
        .record_count = 1,
        .common_form = record_size | (prefix.is_framed & 1 ? DLS_FORM_FRAMED : 0) |
                       dls_form_of_layout(prefix.layout_size ? 0 : DLS_OWN_LAYOUT),
        .layouts = &layout,
        .layout_count = prefix.layout_size > 0,
        .link_root = "",
    };
    dls_shards shards = {
        {&dls_shards_kind, 1, .is_in_memory = true, .references = 1}, &store, &(uint64_t){0}, 1};
    shards.view.fetching = &shards.view.own_fetching;
    layout.hash = 1;
    read_view(&shards.view, dls_random_mix(0, prefix.key));
    return 0;
}
