#include "view/view.h"

void *dls_view_new(const dls_view_kind *kind, size_t size, dls_view *const *sources,
                   uint32_t source_count)
{
    dls_view *view = dls_alloc_zeroed(1, size);
    if (!view)
        return NULL;
    view->kind = kind;
    view->references = 1;
    view->is_in_memory = view->mincore_works = true;
    view->fetching = &view->own_fetching;
    view->sources = dls_view_keep(view, sources, source_count * sizeof *sources);
    for (; view->sources && view->source_count < source_count; view->source_count++) {
        const dls_view *source = dls_view_retain(sources[view->source_count]);
        view->depth = dls_max(view->depth, source->depth + 1);
        view->features |= source->features;
        view->read_size = dls_max(view->read_size, source->read_size);
        view->session = source->session ? source->session : view->session;
        view->is_assembled |= source->is_assembled;
        view->has_tables |= source->has_tables;
        view->is_in_memory &= source->is_in_memory;
        view->mincore_works &= source->mincore_works;
    }
    if (view->depth > DLS_MAX_VIEW_DEPTH)
        dls_error_set(DLS_VALUE,
                      "datasets are nested more than %d deep; combine them in one call, or build a "
                      "store of the result",
                      DLS_MAX_VIEW_DEPTH);
    return dls_view_if(view->sources && view->depth <= DLS_MAX_VIEW_DEPTH, view);
}

dls_view *dls_view_retain(dls_view *view)
{
    view->references++;
    return view;
}

void dls_view_release(dls_view *view)
{
    if (!view || --view->references > 0)
        return;
    if (view->kind->free)
        view->kind->free(view);
    for (uint32_t i = 0; i < view->source_count; i++)
        dls_view_release(view->sources[i]);
    for (uint64_t i = 0; i < DLS_COUNT(dls_view *, &view->lenders); i++)
        dls_view_release(DLS_ITEMS(dls_view *, &view->lenders)[i]);
    dls_buffer_free(&view->lenders);
    dls_scratch_free(&view->memory);
    dls_free(view);
}

dls_view *dls_view_if(bool is_complete, dls_view *view)
{
    if (!is_complete)
        dls_view_release(view);
    return is_complete ? view : NULL;
}

void *dls_view_keep(dls_view *view, const void *data, uint64_t size)
{
    void *copy = dls_scratch_take(&view->memory, size);
    return copy && size ? memcpy(copy, data, size) : copy;
}

bool dls_view_borrow(dls_view *view, dls_lent *numbers)
{
    if (!numbers->owner)
        return (numbers->items = dls_view_keep(view, numbers->items, numbers->count * 8));
    dls_buffer_put(&view->lenders, &numbers->owner, sizeof(dls_view *));
    return !view->lenders.failed && dls_view_retain(numbers->owner);
}

bool dls_view_make_layout(dls_view *view, dls_array_type type, dls_node *layout)
{
    *layout = (dls_node){
        .tag = type.ndim ? DLS_FIXED_ARRAY : DLS_SCALAR,
        .count = type.ndim,
        .is_fixed = true,
        .item_size = type.item_size,
        .shape = dls_view_keep(view, type.shape, type.ndim * sizeof *type.shape),
        .detail = {dls_view_keep(view, type.dtype.data, type.dtype.size), type.dtype.size},
        .hash = (uintptr_t)view,
    };
    return layout->shape && layout->detail.data &&
           dls_shape_size(type.shape, type.ndim, type.item_size, &layout->size);
}

bool dls_view_blame(const dls_view *view, uint64_t index)
{
    if (dls_error_last()->kind == DLS_REMOTE) /* to find the record's name would fail again */
        return false;
    uint64_t resolved = index;
    view = dls_view_resolve(view, &resolved);
    view->kind->blame(view, resolved);
    dls_error_last()->index = (int64_t)index;
    return false;
}

typedef struct {
    dls_planner planner;
    dls_ranges *ranges;
    bool is_small;
} small_planner;

static void add_if_small(dls_planner *planner, const dls_store *store, uint64_t index)
{
    small_planner *self = (small_planner *)planner;
    dls_entry entry;
    if (!dls_store_entry(store, index, &entry))
        return;
    if (dls_form_size(entry.form) > planner->largest)
        self->is_small = false;
    else
        dls_ranges_add(self->ranges, &store->file, dls_entry_extent(entry));
}

bool dls_view_plan_if_small(const dls_view *view, uint64_t index, uint64_t most, dls_ranges *ranges)
{
    small_planner own = {{add_if_small, NULL, most}, ranges, true};
    /* Such a record must not be opened here: it may be copied from memory that has been freed. */
    if (view->is_assembled) {
        own.planner.ranges = ranges;
        own.planner.largest = UINT64_MAX;
    }
    dls_view_plan(view, index, &own.planner);
    return own.is_small;
}

typedef struct {
    dls_planner planner;
    dls_address first;
} first_finder;

static void note_first(dls_planner *planner, const dls_store *store, uint64_t index)
{
    first_finder *self = (first_finder *)planner;
    if (!self->first.store)
        self->first = (dls_address){store, index};
}

bool dls_view_name(const dls_view *view, uint64_t index, dls_scratch *scratch, dls_bytes *name)
{
    first_finder finder = {.planner.add_record = note_first};
    dls_view_plan(view, index, &finder.planner);
    *name = (dls_bytes){(const uint8_t *)"", 0};
    return !finder.first.store ||
           dls_store_name(finder.first.store, finder.first.index, scratch, name);
}
