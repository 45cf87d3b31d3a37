/* The kinds of views. Each constructor retains its sources, copies what else it is given unless it
 * says otherwise, and returns NULL on failure. */
#ifndef DLS_KINDS_H
#define DLS_KINDS_H

#include "view/offsets.h"

/* The records of some stores, one after another. */
typedef struct {
    dls_view view;
    dls_store *stores;
    uint64_t *starts; /* the number of each store's first record */
    uint32_t store_count;
} dls_shards;

typedef struct {
    const char *path;
    int fd;                  /* opened in place of the path, unless it is negative */
    dls_remote_store remote; /* the same, if it has an object */
} dls_shard_source;

dls_view *dls_shards_open(const dls_shard_source *sources, uint32_t count,
                          dls_open_options options) DLS_CHECKED;
extern const dls_view_kind dls_shards_kind;

/* Record i is the source's chosen[i] or, if `chosen` is NULL, start + i * step. */
typedef struct {
    dls_view view;
    const int64_t *chosen;
    int64_t start, step;
} dls_selection;

dls_view *dls_selection_new(dls_view *source, uint64_t count, const int64_t *chosen, int64_t start,
                            int64_t step) DLS_CHECKED;

dls_view *dls_concatenation_new(dls_view *const *sources, uint32_t count) DLS_CHECKED;

/* Each record is a window of `type`, over an array field that is joined along its first axis across
 * the source's records. The field is the finder's last, and the view takes the finder over, even on
 * failure. */
dls_view *dls_windows_new(dls_view *source, dls_finder finder, const dls_stretch *stretches,
                          uint64_t stretch_count, uint64_t stride, dls_array_type type) DLS_CHECKED;

typedef enum {
    DLS_PACKED_TOKENS,
    DLS_PACKED_POSITIONS, /* int64 */
    DLS_PACKED_SEGMENTS,  /* int32 */
    DLS_PACKED_DOCUMENTS, /* int64 */
} dls_packed_role;

typedef struct {
    dls_bytes key; /* encoded */
    dls_packed_role role;
    dls_array_type type;
    dls_bytes padding; /* one item */
    uint32_t field;    /* of tokens, in the finder */
} dls_packed_field;

/* Which pieces of which documents make each row: one after another, or as view/best_fit.h says. */
typedef struct {
    const dls_stretch *stretches;
    uint64_t stretch_count;
    dls_lent pieces, row_starts;
    uint64_t longest; /* the tokens of a document that count */
} dls_packing_plan;

/* Each record is a dict of arrays of one length. The first field is one of tokens. It takes the
 * finder over, even on failure. */
dls_view *dls_packing_new(dls_view *source, dls_finder finder, const dls_packed_field *fields,
                          uint32_t field_count, dls_packing_plan plan) DLS_CHECKED;

/* The same records, of which only these fields of the finder's are fetched ahead. It takes the
 * finder over, even on failure. */
dls_view *dls_narrowing_new(dls_view *source, dls_finder finder, const uint32_t *fields,
                            uint32_t field_count) DLS_CHECKED;

/* Each record is a tuple or a dict of fields from the same record of the sources, which are of one
 * length. Add its `field_count` fields before it is read. */
dls_view *dls_join_new(dls_view *const *sources, uint32_t source_count, dls_tag tag,
                       uint32_t field_count) DLS_CHECKED;
/* To which the fields that come from that source are added first. */
dls_finder *dls_join_finder(dls_view *view, uint32_t source);
/* `key` is encoded, and matters only to a dict. */
bool dls_join_add(dls_view *view, dls_bytes key, dls_origin origin) DLS_CHECKED;

/* Each record is a row of `type` in memory, which must outlive all readers but the prefetcher. */
dls_view *dls_rows_new(const void *data, uint64_t count, dls_array_type type) DLS_CHECKED;

#endif
