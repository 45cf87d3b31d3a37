#include "view/kinds.h"

enum {
    MOST_CHECKED = 256 << 20,
    MOST_BLAMED = 8 /* more would push the cause out of the message */
};

typedef struct {
    dls_view view;
    dls_origin *origins;
    dls_finder finders[];
} join;

static bool open_record(const dls_view *view, uint64_t index, dls_scratch *scratch,
                        dls_record *record)
{
    const join *self = (const join *)view;
    uint32_t count = view->source_count;
    dls_parts *parts = dls_scratch_take(scratch, sizeof *parts + count * sizeof *parts->records);
    if (!parts)
        return false;
    *parts = (dls_parts){count, self->finders, self->origins, scratch};
    dls_record_begin(record, &view->layout, false);
    record->values = (dls_cursor){0};
    record->parts = parts;
    for (uint32_t i = 0; i < count; i++)
        if (!dls_view_open(view->sources[i], index, scratch, &parts->records[i]))
            return false;
    return true;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    for (uint32_t i = 0; i < view->source_count; i++)
        dls_view_plan(view->sources[i], index, planner);
}

typedef struct {
    dls_planner planner;
    dls_scratch scratch;
    bool is_sound;
} checker;

static void check_pages(dls_planner *planner, const dls_store *store, uint64_t index)
{
    checker *self = (checker *)planner;
    dls_entry entry;
    self->is_sound &=
        dls_store_entry(store, index, &entry) &&
        dls_file_view(&store->file, entry.offset, dls_min(dls_form_size(entry.form), MOST_CHECKED),
                      &self->scratch);
}

/* An error does not say which source it came from, so each is checked for damage. If none has any,
 * such as with an image that cannot be decoded, all are named. */
static void blame(const dls_view *view, uint64_t index)
{
    dls_error cause = *dls_error_last();
    checker checker = {.planner.add_record = check_pages, .is_sound = true};
    uint32_t end = 0;
    while (checker.is_sound && end < view->source_count)
        dls_view_plan(view->sources[end++], index, &checker.planner);
    dls_scratch_free(&checker.scratch);
    *dls_error_last() = cause;
    if (!checker.is_sound)
        dls_view_blame(view->sources[end - 1], index);
    for (end = dls_min(end, MOST_BLAMED); checker.is_sound && end-- > 0;)
        dls_view_blame(view->sources[end], index);
}

static void free_finders(dls_view *view)
{
    for (uint32_t i = 0; i < view->source_count; i++)
        dls_finder_free(dls_join_finder(view, i));
}

dls_view *dls_join_new(dls_view *const *sources, uint32_t source_count, dls_tag tag,
                       uint32_t field_count)
{
    static const dls_view_kind kind = {NULL, open_record, plan, blame, free_finders};
    join *self = dls_view_new(&kind, sizeof *self + source_count * sizeof *self->finders, sources,
                              source_count);
    if (!self)
        return NULL;
    dls_view *view = &self->view;
    view->count = sources[0]->count;
    view->layout = (dls_node){.tag = tag, .is_fixed = true, .hash = (uintptr_t)view};
    view->layout.children = dls_scratch_take(&view->memory, field_count * sizeof(dls_node));
    self->origins = dls_scratch_take(&view->memory, field_count * sizeof *self->origins);
    return dls_view_if(view->layout.children && self->origins, view);
}

dls_finder *dls_join_finder(dls_view *view, uint32_t source)
{
    return &((join *)view)->finders[source];
}

bool dls_join_add(dls_view *view, dls_bytes key, dls_origin origin)
{
    key.data = dls_view_keep(view, key.data, key.size);
    ((join *)view)->origins[view->layout.count] = origin;
    view->layout.children[view->layout.count++] = (dls_node){.key = key};
    return key.data != NULL;
}
