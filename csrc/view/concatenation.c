#include "view/kinds.h"

typedef struct {
    dls_view view;
    uint64_t starts[];
} concatenation;

static const dls_view *forward(const dls_view *view, uint64_t *index)
{
    const uint64_t *starts = ((const concatenation *)view)->starts;
    uint64_t number = dls_find_start(starts, view->source_count, *index);
    *index -= starts[number];
    return view->sources[number];
}

dls_view *dls_concatenation_new(dls_view *const *sources, uint32_t count)
{
    static const dls_view_kind kind = {.forward = forward};
    concatenation *self =
        dls_view_new(&kind, sizeof *self + count * sizeof *self->starts, sources, count);
    for (uint32_t i = 0; self && i < count; i++) {
        self->starts[i] = self->view.count;
        self->view.count += sources[i]->count;
    }
    return (dls_view *)self;
}
