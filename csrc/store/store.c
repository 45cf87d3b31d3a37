#include "store/store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "format/header.h"

bool dls_store_read_section(const dls_store *store, dls_section_id id, uint64_t offset,
                            uint64_t size, void *out)
{
    dls_extent section = store->sections[id];
    if (offset > section.size || size > section.size - offset)
        return dls_fail(DLS_CORRUPT, "malformed data: the %s are too short", dls_section_names[id]);
    return dls_file_read(&store->file, section.offset + offset, size, out);
}

/* A copy of a whole section, with a zero after it, that lives as long as the store. */
static char *load_section(dls_store *store, dls_section_id id)
{
    uint64_t size = store->sections[id].size;
    char *copy = dls_scratch_take(&store->memory, size + 1);
    if (!copy || !dls_store_read_section(store, id, 0, size, copy))
        return NULL;
    copy[size] = '\0';
    return copy;
}

static bool load_layouts(dls_store *store)
{
    const char *bytes = load_section(store, DLS_LAYOUTS);
    if (!bytes)
        return false;
    dls_cursor cursor = dls_cursor_over((const uint8_t *)bytes, store->sections[DLS_LAYOUTS].size);
    uint32_t count;
    if (!dls_cursor_copy(&cursor, sizeof count, &count))
        return false;
    if (count > dls_min(DLS_OWN_LAYOUT, dls_cursor_left(&cursor)))
        return dls_fail_malformed("too many layouts");
    store->layouts = dls_scratch_take(&store->memory, count * sizeof *store->layouts);
    if (!store->layouts)
        return false;
    for (; store->layout_count < count; store->layout_count++) {
        dls_node *layout = &store->layouts[store->layout_count];
        const uint8_t *start = cursor.at;
        if (!dls_layout_parse(&cursor, &store->memory, layout))
            return false;
        layout->hash = XXH3_64bits(start, (size_t)(cursor.at - start)) | 1;
    }
    return true;
}

static bool begin(dls_store *store, const dls_header *header, dls_open_options options)
{
    dls_file *file = &store->file;
    if (!dls_header_parse(header, file->size, store->sections))
        return false;
    file->header_checksum = header->checksum;
    store->version = header->version;
    store->features = header->features;
    store->record_count = header->record_count;
    store->common_form = header->common_form;
    store->raw_size = header->raw_size;
    store->shard = header->shard;
    memcpy(store->digest, header->digest, sizeof store->digest);
    return dls_file_begin(file, store->sections[DLS_CHECKSUMS].offset, options.access,
                          options.verifies);
}

bool dls_store_load(dls_store *store)
{
    return load_layouts(store) && (store->link_root = load_section(store, DLS_LINK_ROOT));
}

bool dls_store_open(const char *path, int fd, dls_open_options options, dls_store *store)
{
    *store = (dls_store){0};
    dls_header header = {0};
    if (dls_file_open(path, fd, &store->file) &&
        dls_file_read_raw(&store->file, 0, dls_min(store->file.size, sizeof header), &header) &&
        begin(store, &header, options) && dls_store_load(store))
        return true;
    dls_store_close(store);
    return dls_fail_at("%s", path);
}

bool dls_store_open_remote(const dls_remote_store *remote, bool verifies, dls_store *store)
{
    *store = (dls_store){0};
    dls_header header = {0};
    if (!dls_remote_open(remote, &store->file, &header) ||
        !begin(store, &header, (dls_open_options){DLS_ACCESS_READ, verifies}))
        return false;
    dls_remote_begin(&store->file, store->sections);
    return true;
}

dls_extent dls_store_opening(const dls_store *store)
{
    dls_extent layouts = store->sections[DLS_LAYOUTS], schema = store->sections[DLS_SCHEMA];
    uint64_t end = dls_max(layouts.offset + layouts.size, schema.offset + schema.size);
    return (dls_extent){layouts.offset, end - layouts.offset};
}

void dls_store_close(dls_store *store)
{
    dls_file_close(&store->file);
    dls_scratch_free(&store->memory);
}

bool dls_store_name(const dls_store *store, uint64_t index, dls_scratch *scratch, dls_bytes *name)
{
    *name = (dls_bytes){(const uint8_t *)"", 0};
    if (store->sections[DLS_NAME_ENDS].offset == 0)
        return true;
    uint64_t ends[2] = {0, 0}, wanted = index ? 2 : 1;
    if (!dls_store_read_section(store, DLS_NAME_ENDS, (index + 1 - wanted) * sizeof *ends,
                                wanted * sizeof *ends, ends + 2 - wanted))
        return false;
    dls_extent names = store->sections[DLS_NAMES];
    if (ends[0] > ends[1] || ends[1] > names.size)
        return dls_fail_malformed("a name lies outside the names");
    name->size = ends[1] - ends[0];
    name->data = dls_file_view(&store->file, names.offset + ends[0], name->size, scratch);
    return name->data != NULL;
}
