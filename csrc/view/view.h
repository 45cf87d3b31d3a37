/* A view is a numbered sequence of records that can be opened, planned for reading and described.
 * Views nest, never change, and may be read by any number of threads at once.
 *
 * To add a kind, write a structure that begins with a dls_view, and its dls_view_kind. */
#ifndef DLS_VIEW_H
#define DLS_VIEW_H

#include "io/ranges.h"
#include "store/finder.h"

enum {
    DLS_MAX_VIEW_DEPTH = 100 /* reading and pickling recurse */
};

typedef struct dls_view dls_view;

/* Is told what must be read for a record. */
typedef struct dls_planner {
    void (*add_record)(struct dls_planner *planner, const dls_store *store, uint64_t index);
    /* For parts of stored records. Finding those may read the disk, so it is left out if NULL. */
    dls_ranges *ranges;
    uint64_t largest; /* a larger record or payload is left for its reader to fetch in part */
} dls_planner;

/* A kind has either `forward`, or the three functions after it. */
typedef struct {
    /* For records that are another view's: returns that view, and makes *index the number there. */
    const dls_view *(*forward)(const dls_view *view, uint64_t *index);
    bool (*open)(const dls_view *view, uint64_t index, dls_scratch *scratch, dls_record *record);
    void (*plan)(const dls_view *view, uint64_t index, dls_planner *planner);
    /* Puts the record's place before the last error. */
    void (*blame)(const dls_view *view, uint64_t index);
    void (*free)(dls_view *view); /* what lies outside `memory`; may be NULL */
} dls_view_kind;

/* What recent fetches have shown about the page cache; see prefetch.c. */
typedef struct {
    _Atomic uint32_t clean_fetches;
    _Atomic uint64_t probed_at;
    _Atomic uint64_t misses; /* that the view's session had counted by then */
} dls_warmth;

typedef struct {
    dls_warmth foreground, background;
    /* For single reads of a remote view: the run that they make, and how far it is read ahead. */
    _Atomic uint64_t run_start, run_end, run_ahead;
    atomic_bool is_unwanted; /* nobody will read the view again */
} dls_fetch_state;

struct dls_view {
    const dls_view_kind *kind;
    uint64_t count;
    dls_view **sources;
    uint32_t source_count, depth;
    uint32_t features;                /* of any store below */
    bool is_in_memory, mincore_works; /* for all stores below */
    uint64_t read_size;               /* about the bytes that are read for a record */
    dls_session *session;             /* of a remote store below, if there is one */
    bool is_assembled;                /* some view here copies its records together from others */
    bool has_tables;                  /* an index is looked up on the way to a record */
    dls_node layout;                  /* for a kind that makes its own records */
    dls_fetch_state *fetching, own_fetching;
    dls_buffer lenders; /* of views */
    dls_scratch memory; /* lives as long as the view */
    _Atomic uint32_t references;
};

/* A zeroed structure of `size` bytes that begins with a view, which retains its sources. */
void *dls_view_new(const dls_view_kind *kind, size_t size, dls_view *const *sources,
                   uint32_t source_count) DLS_CHECKED;
dls_view *dls_view_retain(dls_view *view);
void dls_view_release(dls_view *view);
/* Ends a constructor: returns the view, or releases it and returns NULL. */
dls_view *dls_view_if(bool is_complete, dls_view *view);

/* Numbers that lie in a mapping of `owner` or, without one, are the caller's. */
typedef struct {
    const uint64_t *items;
    uint64_t count;
    dls_view *owner;
} dls_lent;

/* Makes them live as long as the view, by retaining their owner or else by a copy. */
bool dls_view_borrow(dls_view *view, dls_lent *numbers) DLS_CHECKED;
/* A copy that lives as long as the view. */
void *dls_view_keep(dls_view *view, const void *data, uint64_t size) DLS_CHECKED;
/* The layout of an array, or without axes of a scalar, in the view's memory. */
bool dls_view_make_layout(dls_view *view, dls_array_type type, dls_node *layout) DLS_CHECKED;

static inline const dls_view *dls_view_resolve(const dls_view *view, uint64_t *index)
{
    while (view->kind->forward)
        view = view->kind->forward(view, index);
    return view;
}

/* These take an index below `count`. A record is valid until `scratch` is reset. */
DLS_CHECKED static inline bool dls_view_open(const dls_view *view, uint64_t index,
                                             dls_scratch *scratch, dls_record *record)
{
    view = dls_view_resolve(view, &index);
    return view->kind->open(view, index, scratch, record);
}

static inline void dls_view_plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    view = dls_view_resolve(view, &index);
    view->kind->plan(view, index, planner);
}

/* Lists the stored records that this one is made of, and returns true, if all are small. Finding
 * the parts of a record costs an extra read, so a view does that only for the others. */
bool dls_view_plan_if_small(const dls_view *view, uint64_t index, uint64_t most,
                            dls_ranges *ranges);

/* Returns false. */
bool dls_view_blame(const dls_view *view, uint64_t index);

/* The name in its source of the first stored record that this one is made of; or empty. */
bool dls_view_name(const dls_view *view, uint64_t index, dls_scratch *scratch,
                   dls_bytes *name) DLS_CHECKED;

/* Of `count` ascending starts, the last that is at most `index`. Without branches. */
static inline uint64_t dls_find_start(const uint64_t *starts, uint64_t count, uint64_t index)
{
    uint64_t low = 0;
    for (uint64_t span = count; span > 1; span -= span / 2)
        low += starts[low + span / 2] <= index ? span / 2 : 0;
    return low;
}

#endif
