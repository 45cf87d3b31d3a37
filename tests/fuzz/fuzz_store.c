/* A whole file: its header, sections, index, names and documents, mapped or read. The checksums
 * are made right first, so that the input gets past them. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "format/checksum.h"

enum {
    USED_HEADER = offsetof(dls_header, sections) + (DLS_SECTION_COUNT + 1) * sizeof(dls_section)
};

/* The first reserved byte of the header chooses among these, and the second is the key. */
enum {
    READS = 1,
    SKIPS_CHECKSUMS = 2,
    KEEPS_CHECKSUMS = 4,
    OPENS_TWICE = 8
};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A small store is mostly padding, and a change of size ends at the first check. So most
 * mutations stay inside the header or one section, and move nothing. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    if (size < DLS_PAGE || seed % 64 == 0)
        return LLVMFuzzerMutate(data, size, max_size);
    dls_section section;
    uint64_t number = seed / 64 % (DLS_SECTION_COUNT + 4);
    memcpy(&section, data + offsetof(dls_header, sections) + number * sizeof section,
           sizeof section);
    dls_extent part = section.extent;
    if (part.size == 0 || part.offset > size || part.size > size - part.offset)
        part = (dls_extent){0, USED_HEADER};
    LLVMFuzzerMutate(data + part.offset, part.size, part.size);
    return size;
}

static void seal(uint8_t *file, uint64_t size, bool with_pages)
{
    dls_header *header = (dls_header *)file;
    header->checksum = dls_checksum_header(header);
    uint64_t pages = (size - DLS_PAGE) / (DLS_PAGE + sizeof(uint32_t));
    for (uint64_t page = 1; with_pages && page <= pages; page++) {
        uint32_t checksum = (uint32_t)dls_checksum_page(file + page * DLS_PAGE, page);
        memcpy(file + size - (pages + 1 - page) * sizeof checksum, &checksum, sizeof checksum);
    }
}

static void read_sections(const dls_store *store, uint64_t key)
{
    static const dls_section_id DOCUMENTS[] = {DLS_METADATA, DLS_SCHEMA, DLS_MANIFEST};
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    for (size_t i = 0; i < sizeof DOCUMENTS / sizeof *DOCUMENTS; i++) {
        dls_record record;
        if (dls_record_open_section(store, DOCUMENTS[i], &scratch, &record))
            read_record(&record, key, &scratch);
    }
    for (uint64_t index = 0; index < dls_min(store->record_count, 4); index++) {
        dls_bytes name;
        uint64_t item;
        if (dls_store_name(store, index, &scratch, &name))
            REQUIRE(name.size <= store->sections[DLS_NAMES].size);
        if (dls_store_read_section(store, DLS_COLUMNS, index * sizeof item, sizeof item, &item))
            REQUIRE(store->sections[DLS_COLUMNS].size > index * sizeof item);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static int fd = -1;
    if (fd < 0)
        fd = memfd_create("store", 0);
    DLS_SCOPED uint8_t *file = dls_alloc(size);
    memcpy(file, data, size);
    const uint8_t *choices =
        size < DLS_PAGE ? (const uint8_t *)"\0" : data + offsetof(dls_header, reserved);
    if (size >= DLS_PAGE)
        seal(file, size, !(choices[0] & KEEPS_CHECKSUMS));
    REQUIRE(ftruncate(fd, (off_t)size) == 0 && dls_write_at(fd, "store", 0, file, size));

    dls_open_options options = {choices[0] & READS ? DLS_ACCESS_READ : DLS_ACCESS_MMAP,
                                !(choices[0] & SKIPS_CHECKSUMS)};
    dls_view *view = dls_shards_open((dls_shard_source[]){{"store", .fd = fd}, {"store", .fd = fd}},
                                     choices[0] & OPENS_TWICE ? 2 : 1, options);
    if (!view) {
        REQUIRE(dls_error_last()->kind == DLS_CORRUPT || dls_error_last()->kind == DLS_FORMAT);
        return 0;
    }
    view->is_in_memory = true; /* or links would be read ahead, from paths that the input chose */
    read_sections(((dls_shards *)view)->stores, dls_random_mix(0, choices[1]));
    read_view(view, dls_random_mix(0, choices[1]));
    dls_view_release(view);
    return 0;
}
