#include "view/kinds.h"

static const dls_view *forward(const dls_view *view, uint64_t *index)
{
    const dls_selection *self = (const dls_selection *)view;
    *index = self->chosen ? (uint64_t)self->chosen[*index] : self->start + *index * self->step;
    return view->sources[0];
}

dls_view *dls_selection_new(dls_view *source, uint64_t count, const int64_t *chosen, int64_t start,
                            int64_t step)
{
    static const dls_view_kind kind = {.forward = forward};
    dls_selection *self = dls_view_new(&kind, sizeof *self, &source, 1);
    if (!self)
        return NULL;
    self->view.count = count;
    self->view.fetching = source->fetching; /* slices are made often, and dropped soon */
    self->view.has_tables |= chosen != NULL;
    self->start = start;
    self->step = step;
    self->chosen = chosen ? dls_view_keep(&self->view, chosen, count * sizeof *chosen) : NULL;
    return dls_view_if(!chosen || self->chosen, &self->view);
}
