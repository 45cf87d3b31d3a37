/* One open store: its header, sections and layouts. It never changes once it is open. */
#ifndef DLS_STORE_H
#define DLS_STORE_H

#include "format/layout.h"
#include "io/remote_file.h"

typedef struct {
    dls_file file;
    dls_extent sections[DLS_SECTION_COUNT];
    uint64_t record_count, common_form, raw_size;
    dls_node *layouts;
    uint32_t layout_count;
    uint32_t version, features;
    uint8_t digest[16];
    dls_shard_place shard;
    char *link_root;
    dls_scratch memory; /* holds the layouts and the link root */
} dls_store;

/* A stored record. */
typedef struct {
    const dls_store *store;
    uint64_t index;
} dls_address;

typedef struct {
    dls_access access;
    bool verifies;
} dls_open_options;

/* `fd`, if not negative, is opened in place of `path`. A failure leaves nothing to close. */
bool dls_store_open(const char *path, int fd, dls_open_options options,
                    dls_store *store) DLS_CHECKED;
/* The same in two halves, so that what many stores need of a server can be fetched together. Close
 * the store even if these fail. */
bool dls_store_open_remote(const dls_remote_store *remote, bool verifies,
                           dls_store *store) DLS_CHECKED;
bool dls_store_load(dls_store *store) DLS_CHECKED;
void dls_store_close(dls_store *store);

/* Copies a part of a section, which may be absent or too short. */
bool dls_store_read_section(const dls_store *store, dls_section_id id, uint64_t offset,
                            uint64_t size, void *out) DLS_CHECKED;

/* The name that a record had in its source; empty if it had none. */
bool dls_store_name(const dls_store *store, uint64_t index, dls_scratch *scratch,
                    dls_bytes *name) DLS_CHECKED;

/* Where the layouts, the link root and the schema lie: all that is read when it is opened. */
dls_extent dls_store_opening(const dls_store *store);

static inline bool dls_store_has_index(const dls_store *store)
{
    return store->sections[DLS_INDEX_SECTION].offset != 0;
}

static inline dls_extent dls_store_entry_extent(const dls_store *store, uint64_t index)
{
    return (dls_extent){store->sections[DLS_INDEX_SECTION].offset + index * sizeof(dls_entry),
                        sizeof(dls_entry)};
}

/* The entry of a record below record_count. The extent that it gives lies among the records. */
DLS_CHECKED static inline bool dls_store_entry(const dls_store *store, uint64_t index,
                                               dls_entry *entry)
{
    if (dls_store_has_index(store)) {
        dls_entry spare;
        const uint8_t *found = dls_file_peek(
            &store->file, dls_store_entry_extent(store, index).offset, sizeof spare, &spare);
        if (!found)
            return false;
        memcpy(entry, found, sizeof *entry);
    } else {
        uint64_t stride = dls_round_up(dls_form_size(store->common_form), DLS_ALIGNMENT);
        *entry = (dls_entry){DLS_PAGE + index * stride, store->common_form};
    }
    uint64_t start = entry->offset - DLS_PAGE, room = store->sections[DLS_RECORDS].size;
    if (DLS_UNLIKELY(start > room || dls_form_size(entry->form) > room - start ||
                     start % DLS_ALIGNMENT))
        return dls_fail_malformed("an index entry points outside the records");
    return true;
}

#endif
