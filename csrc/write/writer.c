#include "write/writer.h"

#include <lz4.h>

#include "write/blob.h"
#include "write/schema.h"

enum {
    APART_FROM = 32 << 10,
    COMPRESSED_APART_FROM = 1 << 10,
    /* Opening a store parses all shared layouts, so there is a limit to them. */
    MOST_LAYOUTS = 1024,
    MOST_LAYOUT_BYTES = 256 << 10,
};

struct dls_writer {
    dls_output output;
    dls_encoder encoder;
    dls_schema schema;
    dls_header header;
    dls_extent sections[DLS_SECTION_COUNT];
    dls_table layout_numbers;
    dls_node *layouts[MOST_LAYOUTS];
    dls_scratch layout_memory, record_memory;
    dls_buffer compressed;
    dls_spool index, origins, name_ends, names;
    bool compresses, needs_index, is_reordered;
    dls_error failure;
};

dls_writer *dls_writer_open(const char *path, dls_destination destination, bool compresses)
{
    dls_writer *writer = dls_alloc_zeroed(1, sizeof *writer);
    if (!writer)
        return NULL;
    writer->compresses = compresses;
    writer->header.features = compresses ? DLS_FEATURE_LZ4 : 0;
    writer->encoder.apart_from = compresses ? COMPRESSED_APART_FROM : APART_FROM;
    if (dls_output_open(path, destination, &writer->output))
        return writer;
    dls_writer_free(writer);
    return NULL;
}

void dls_writer_free(dls_writer *writer)
{
    if (!writer)
        return;
    dls_output_close(&writer->output);
    dls_encoder_free(&writer->encoder);
    dls_schema_free(&writer->schema);
    dls_table_free(&writer->layout_numbers);
    dls_scratch_free(&writer->layout_memory);
    dls_scratch_free(&writer->record_memory);
    dls_buffer_free(&writer->compressed);
    dls_spool_free(&writer->index);
    dls_spool_free(&writer->origins);
    dls_spool_free(&writer->name_ends);
    dls_spool_free(&writer->names);
    dls_free(writer);
}

dls_encoder *dls_writer_encoder(dls_writer *writer)
{
    return &writer->encoder;
}

uint64_t dls_writer_count(const dls_writer *writer)
{
    return writer->header.record_count;
}

uint64_t dls_writer_size(const dls_writer *writer)
{
    return dls_output_position(&writer->output);
}

int dls_writer_descriptor(const dls_writer *writer)
{
    return writer->output.draft.fd;
}

static dls_node *parse_copy(dls_bytes layout, dls_scratch *memory)
{
    dls_node *root = dls_scratch_take(memory, sizeof *root + layout.size);
    if (!root)
        return NULL;
    dls_cursor cursor = dls_cursor_over(memcpy(root + 1, layout.data, layout.size), layout.size);
    return dls_layout_parse(&cursor, memory, root) ? root : NULL;
}

/* Gives the record's layout and its number, sharing the layout while there is room. */
static dls_node *find_layout(dls_writer *writer, uint32_t *number)
{
    dls_table *shared = &writer->layout_numbers;
    dls_bytes layout = dls_buffer_bytes(&writer->encoder.layout);
    *number = dls_table_find(shared, 0, layout);
    if (*number != DLS_ABSENT)
        return writer->layouts[*number];
    if (shared->used == MOST_LAYOUTS || shared->keys.size > MOST_LAYOUT_BYTES) {
        *number = DLS_OWN_LAYOUT;
        dls_scratch_reset(&writer->record_memory);
        return parse_copy(layout, &writer->record_memory);
    }
    *number = shared->used;
    writer->layouts[*number] = parse_copy(layout, &writer->layout_memory);
    return dls_table_add(shared, 0, layout, *number) ? writer->layouts[*number] : NULL;
}

static bool write_blobs(dls_writer *writer, dls_encoder *encoder, uint64_t record_start)
{
    dls_output *output = &writer->output;
    for (uint64_t i = 0; i < DLS_COUNT(dls_blob, &encoder->blobs); i++) {
        const dls_blob *blob = &DLS_ITEMS(dls_blob, &encoder->blobs)[i];
        uint64_t start = dls_output_position(output);
        dls_codec codec;
        if (!dls_blob_write(blob, writer->compresses, output, &codec))
            return false;
        dls_blob_ref ref = {start - record_start, dls_output_position(output) - start, codec};
        memcpy(encoder->values.data + blob->ref_at, &ref, sizeof ref);
        if (!dls_output_align(output, DLS_ALIGNMENT))
            return false;
    }
    return true;
}

/* Replaces the head by its compressed form if that saves more than the frame costs. */
static bool compress_head(dls_writer *writer, dls_bytes *head, dls_frame *frame)
{
    uint64_t least_saving = sizeof *frame + head->size / 16;
    if (!writer->compresses || head->size <= least_saving)
        return true;
    if (!dls_buffer_reserve(&writer->compressed, head->size))
        return false;
    int size = LZ4_compress_default((const char *)head->data, (char *)writer->compressed.data,
                                    (int)head->size, (int)(head->size - least_saving));
    if (size > 0) {
        *head = (dls_bytes){writer->compressed.data, (uint64_t)size};
        frame->head_stored = (uint32_t)size;
        frame->codec = DLS_LZ4;
    }
    return true;
}

static bool write_record(dls_writer *writer, dls_encoder *encoder, uint32_t layout,
                         dls_entry *entry)
{
    dls_output *output = &writer->output;
    entry->offset = dls_output_position(output);
    if (!write_blobs(writer, encoder, entry->offset))
        return false;
    uint32_t layout_size = layout == DLS_OWN_LAYOUT ? (uint32_t)encoder->layout.size : 0;
    dls_buffer_put(&encoder->values, encoder->layout.data, layout_size);
    dls_bytes head = dls_buffer_bytes(&encoder->values);
    dls_frame frame = {(uint32_t)head.size, (uint32_t)head.size, layout_size, DLS_RAW};
    if (encoder->values.failed || !compress_head(writer, &head, &frame))
        return false;
    bool is_framed = layout_size || encoder->blobs.size || frame.codec != DLS_RAW;
    if (!dls_output_put(output, head.data, head.size) ||
        !dls_output_put(output, &frame, is_framed ? sizeof frame : 0))
        return false;
    entry->form = (dls_output_position(output) - entry->offset) |
                  (is_framed ? DLS_FORM_FRAMED : 0) | dls_form_of_layout(layout);
    return dls_output_align(output, DLS_ALIGNMENT);
}

static void count_record(dls_writer *writer, dls_entry entry, uint64_t origin)
{
    const dls_encoder *encoder = &writer->encoder;
    dls_header *header = &writer->header;
    if (header->record_count == 0)
        header->common_form = entry.form;
    writer->needs_index |=
        entry.form != header->common_form ||
        (dls_form_size(entry.form) == 0 && header->record_count == DLS_MAX_EMPTY_RECORDS);
    writer->is_reordered |= origin != header->record_count;
    header->record_count++;
    header->features |= encoder->has_links ? DLS_FEATURE_LINKS : 0;
    header->raw_size += encoder->values.size + encoder->linked_size;
    for (uint64_t i = 0; i < DLS_COUNT(dls_blob, &encoder->blobs); i++)
        header->raw_size += DLS_ITEMS(dls_blob, &encoder->blobs)[i].bytes.size;
}

static bool add(dls_writer *writer, uint64_t origin, dls_bytes name)
{
    uint32_t layout;
    dls_entry entry;
    dls_record record = {.layout = find_layout(writer, &layout)};
    if (!record.layout || !write_record(writer, &writer->encoder, layout, &entry))
        return false;
    count_record(writer, entry, origin);
    dls_bytes values = dls_buffer_bytes(&writer->encoder.values);
    record.values = dls_cursor_over(values.data, values.size);
    record.blobs = (dls_extent){entry.offset, dls_form_size(entry.form)};
    dls_spill *spill = &writer->output.spill;
    return dls_schema_observe(&writer->schema, &record, spill) &&
           dls_spool_put(&writer->index, spill, &entry, sizeof entry) &&
           dls_spool_put(&writer->origins, spill, &origin, sizeof origin) &&
           dls_spool_put(&writer->names, spill, name.data, name.size) &&
           dls_spool_put(&writer->name_ends, spill, &writer->names.size, sizeof(uint64_t));
}

static bool is_usable(const dls_writer *writer)
{
    if (writer->failure.kind != DLS_OK)
        *dls_error_last() = writer->failure;
    return writer->failure.kind == DLS_OK;
}

static bool remember_failure(dls_writer *writer)
{
    writer->failure = *dls_error_last();
    return false;
}

bool dls_writer_add(dls_writer *writer, uint64_t origin, dls_bytes name)
{
    return is_usable(writer) && (add(writer, origin, name) || remember_failure(writer));
}

static bool begin_section(dls_writer *writer, dls_section_id id)
{
    /* The layouts begin a page, so that a store still opens when what precedes them is damaged. */
    bool aligned = dls_output_align(&writer->output, id == DLS_LAYOUTS ? DLS_PAGE : DLS_ALIGNMENT);
    writer->sections[id].offset = dls_output_position(&writer->output);
    return aligned;
}

static bool end_section(dls_writer *writer, dls_section_id id)
{
    writer->sections[id].size = dls_output_position(&writer->output) - writer->sections[id].offset;
    return true;
}

static bool write_spool(dls_writer *writer, dls_section_id id, const dls_spool *spool,
                        bool is_needed)
{
    return !is_needed || (begin_section(writer, id) &&
                          dls_output_put_spool(&writer->output, spool) && end_section(writer, id));
}

static bool write_document(dls_writer *writer, dls_section_id id, dls_encoder *document)
{
    dls_entry entry;
    if (!begin_section(writer, id) || !write_record(writer, document, DLS_OWN_LAYOUT, &entry))
        return false;
    writer->sections[id].size = dls_form_size(entry.form);
    return true;
}

static bool write_layouts(dls_writer *writer)
{
    const dls_table *shared = &writer->layout_numbers;
    return begin_section(writer, DLS_LAYOUTS) &&
           dls_output_put(&writer->output, &shared->used, sizeof shared->used) &&
           dls_output_put(&writer->output, shared->keys.data, shared->keys.size) &&
           end_section(writer, DLS_LAYOUTS);
}

static bool write_link_root(dls_writer *writer, dls_bytes root)
{
    return root.size == 0 || (begin_section(writer, DLS_LINK_ROOT) &&
                              dls_output_put(&writer->output, root.data, root.size) &&
                              end_section(writer, DLS_LINK_ROOT));
}

static bool finish(dls_writer *writer, dls_commit commit)
{
    DLS_CLEANUP(dls_encoder_free) dls_encoder schema = {0};
    bool has_names = writer->names.size > 0;
    writer->header.shard = commit.shard;
    writer->header.common_form = writer->needs_index ? 0 : writer->header.common_form;
    writer->sections[DLS_RECORDS].offset = DLS_PAGE;
    return end_section(writer, DLS_RECORDS) &&
           write_spool(writer, DLS_INDEX_SECTION, &writer->index, writer->needs_index) &&
           begin_section(writer, DLS_COLUMNS) &&
           dls_schema_write_columns(&writer->schema, &writer->output) &&
           end_section(writer, DLS_COLUMNS) &&
           write_spool(writer, DLS_ORIGINS, &writer->origins, writer->is_reordered) &&
           write_spool(writer, DLS_NAME_ENDS, &writer->name_ends, has_names) &&
           write_spool(writer, DLS_NAMES, &writer->names, has_names) &&
           write_document(writer, DLS_METADATA, commit.metadata) && write_layouts(writer) &&
           write_link_root(writer, commit.link_root) &&
           dls_schema_encode(&writer->schema, &schema) &&
           write_document(writer, DLS_SCHEMA, &schema) &&
           write_document(writer, DLS_MANIFEST, commit.manifest) &&
           dls_output_commit(&writer->output, &writer->header, writer->sections);
}

bool dls_writer_commit(dls_writer *writer, dls_commit commit)
{
    if (!is_usable(writer))
        return false;
    if (!finish(writer, commit))
        return remember_failure(writer);
    writer->failure = (dls_error){DLS_VALUE, .text = "the store is already committed"};
    return true;
}
