/* A record is read by walking its layout and a cursor over its values side by side. */
#ifndef DLS_RECORD_H
#define DLS_RECORD_H

#include "store/store.h"

typedef struct {
    const dls_store *store;
    dls_node *layout;
    dls_cursor values;
    dls_extent blobs; /* in the file: the payloads that are kept apart */
    /* If set, the record is joined from these, and its layout gives only its keys; see finder.h. */
    struct dls_parts *parts;
    bool is_mapped;      /* the values lie in the mapping, not in scratch memory */
    bool has_own_layout; /* the layout lies in scratch memory */
} dls_record;

/* The bytes of any value that is not a container or a varint. Do not copy one: `shape` may point
 * into it. Whatever is not an array counts as one axis of bytes. */
typedef struct {
    const dls_record *record;
    dls_storage storage;
    uint64_t size, item_size;
    uint32_t ndim;
    const uint64_t *shape;
    const uint8_t *data; /* inline */
    dls_extent blob;     /* apart, in the file */
    dls_codec codec;
    dls_bytes link; /* linked: the path below the link root */
    int64_t modified_ns;
    uint64_t own_shape[DLS_MAX_DIMS];
} dls_payload;

/* All but the values. Field by field, since compilers clear the whole with a slow instruction. */
static inline void dls_record_begin(dls_record *record, const dls_node *layout, bool is_mapped)
{
    record->store = NULL;
    record->layout = (dls_node *)layout;
    record->blobs = (dls_extent){0};
    record->parts = NULL;
    record->is_mapped = is_mapped;
    record->has_own_layout = false;
}

bool dls_record_open_framed(dls_entry entry, dls_scratch *scratch, dls_record *record) DLS_CHECKED;

/* The record is valid until `scratch` is reset. */
DLS_CHECKED static inline bool dls_record_open(const dls_store *store, dls_entry entry,
                                               dls_scratch *scratch, dls_record *record)
{
    uint32_t layout = dls_form_layout(entry.form);
    dls_record_begin(record, NULL, store->file.map != NULL);
    record->store = store;
    if (layout < store->layout_count)
        record->layout = &store->layouts[layout];
    else if (layout != DLS_OWN_LAYOUT || !(entry.form & DLS_FORM_FRAMED))
        return dls_fail_malformed("an unknown layout");
    if (entry.form & DLS_FORM_FRAMED)
        return dls_record_open_framed(entry, scratch, record);
    uint64_t size = dls_form_size(entry.form);
    const uint8_t *values = dls_file_view(&store->file, entry.offset, size, scratch);
    if (!values)
        return false;
    record->values = dls_cursor_over(values, size);
    return true;
}

DLS_CHECKED static inline bool dls_record_open_at(dls_address at, dls_scratch *scratch,
                                                  dls_record *record)
{
    dls_entry entry;
    return dls_store_entry(at.store, at.index, &entry) &&
           dls_record_open(at.store, entry, scratch, record);
}

/* Opens the one record that the schema, manifest or metadata section holds. */
bool dls_record_open_section(const dls_store *store, dls_section_id id, dls_scratch *scratch,
                             dls_record *record) DLS_CHECKED;

bool dls_payload_parse(const dls_record *record, const dls_node *node, dls_cursor *values,
                       dls_payload *payload) DLS_CHECKED;

bool dls_value_skip(const dls_record *record, const dls_node *node, dls_cursor *values) DLS_CHECKED;

/* Walks the items of a list. */
typedef struct {
    const dls_node *node;
    uint64_t count;
    uint32_t next_alternative;
} dls_list;

bool dls_list_begin(const dls_node *node, dls_cursor *values, dls_list *list) DLS_CHECKED;
/* The layout of the next item, whose values then follow; NULL on failure. */
dls_node *dls_list_next(dls_list *list, dls_cursor *values) DLS_CHECKED;

#endif
