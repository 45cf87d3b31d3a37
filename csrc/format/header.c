#include "format/header.h"

#include <inttypes.h>

#include "base/cursor.h"
#include "format/checksum.h"

const char *const dls_section_names[DLS_SECTION_COUNT] = {
    "records",  "index",   "columns",   "origins", "name-ends", "names",
    "metadata", "layouts", "link-root", "schema",  "manifest",  "checksums",
};

static bool check_identity(const dls_header *header, uint64_t file_size)
{
    if (file_size == 0)
        return dls_fail(DLS_FORMAT, "not a store: the file is empty");
    if (memcmp(header->magic, DLS_MAGIC, dls_min(file_size, sizeof header->magic)) != 0)
        return dls_fail(DLS_FORMAT, "not a store; `dlstore build` makes one from other formats");
    if (file_size < DLS_PAGE)
        return dls_fail(DLS_CORRUPT, "truncated to %" PRIu64 " bytes; copy or build it again",
                        file_size);
    if (header->version > DLS_VERSION)
        return dls_fail(DLS_FORMAT,
                        "format version %u is newer than this dlstore, which reads version %d; "
                        "upgrade dlstore",
                        header->version, DLS_VERSION);
    if (header->checksum != dls_checksum_header(header))
        return dls_fail(DLS_CORRUPT, "the header is damaged; copy or build the store again");
    if (file_size != header->file_size)
        return dls_fail(
            DLS_CORRUPT,
            "%s: it has %" PRIu64 " bytes and should have %" PRIu64 "; copy or build it again",
            file_size < header->file_size ? "truncated" : "too long", file_size, header->file_size);
    return true;
}

static bool find_sections(const dls_header *header, dls_extent *sections)
{
    if (header->section_count > DLS_MAX_SECTIONS)
        return dls_fail_malformed("too many sections");
    for (uint32_t i = 0; i < header->section_count; i++) {
        const dls_section *section = &header->sections[i];
        unsigned id = 0;
        while (id < DLS_SECTION_COUNT &&
               strncmp(section->name, dls_section_names[id], sizeof section->name) != 0)
            id++;
        if (id < DLS_SECTION_COUNT)
            sections[id] = section->extent;
        else if (section->flags & DLS_SECTION_REQUIRED)
            return dls_fail(DLS_FORMAT, "needs '%.12s', which this dlstore lacks; upgrade dlstore",
                            section->name);
    }
    if (header->features & ~(uint32_t)DLS_KNOWN_FEATURES)
        return dls_fail(DLS_FORMAT,
                        "needs features 0x%x, which this dlstore lacks; upgrade dlstore",
                        header->features & ~(uint32_t)DLS_KNOWN_FEATURES);
    return true;
}

/* Whether a section is absent, or has an item of `item_size` bytes for each record. */
static bool fits_records(dls_extent section, uint64_t item_size, uint64_t record_count)
{
    return section.offset == 0 || section.size == record_count * item_size;
}

/* Without an index, nothing else ties the number of records to the size of the file. */
static bool has_room(dls_extent records, uint64_t form, uint64_t count)
{
    uint64_t size = dls_form_size(form);
    if (size == 0 || count == 0)
        return count <= DLS_MAX_EMPTY_RECORDS;
    return size <= records.size &&
           count - 1 <= (records.size - size) / dls_round_up(size, DLS_ALIGNMENT);
}

static bool check_sections(const dls_header *header, const dls_extent *sections)
{
    uint64_t covered = sections[DLS_CHECKSUMS].offset, count = header->record_count;
    if (covered < DLS_PAGE || covered % DLS_PAGE || covered > header->file_size ||
        sections[DLS_CHECKSUMS].size != (covered / DLS_PAGE - 1) * sizeof(uint32_t) ||
        sections[DLS_CHECKSUMS].size != header->file_size - covered)
        return dls_fail_malformed("the checksums do not cover the file");
    for (unsigned id = 0; id < DLS_CHECKSUMS; id++) {
        dls_extent section = sections[id];
        if ((section.offset || section.size) &&
            (section.offset < DLS_PAGE || section.offset > covered ||
             section.size > covered - section.offset))
            return dls_fail_malformed("a section lies outside the file");
    }
    if (count >= DLS_FORM_FRAMED || sections[DLS_RECORDS].offset != DLS_PAGE ||
        (sections[DLS_INDEX_SECTION].offset == 0 &&
         !has_room(sections[DLS_RECORDS], header->common_form, count)) ||
        !fits_records(sections[DLS_INDEX_SECTION], sizeof(dls_entry), count) ||
        !fits_records(sections[DLS_ORIGINS], sizeof(uint64_t), count) ||
        !fits_records(sections[DLS_NAME_ENDS], sizeof(uint64_t), count))
        return dls_fail_malformed("a section does not fit the record count");
    return true;
}

bool dls_header_parse(const dls_header *header, uint64_t file_size,
                      dls_extent sections[DLS_SECTION_COUNT])
{
    memset(sections, 0, DLS_SECTION_COUNT * sizeof *sections);
    return check_identity(header, file_size) && find_sections(header, sections) &&
           check_sections(header, sections);
}

void dls_header_seal(dls_header *header, const dls_extent sections[DLS_SECTION_COUNT])
{
    memcpy(header->magic, DLS_MAGIC, sizeof header->magic);
    header->version = DLS_VERSION;
    for (unsigned id = 0; id < DLS_SECTION_COUNT; id++) {
        if (sections[id].offset == 0)
            continue;
        dls_section *section = &header->sections[header->section_count++];
        memcpy(section->name, dls_section_names[id], strlen(dls_section_names[id]));
        section->flags = DLS_SECTION_REQUIRED;
        section->extent = sections[id];
    }
    header->checksum = dls_checksum_header(header);
}
