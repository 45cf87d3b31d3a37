#include "store/numbers.h"
#include "store/payload.h"
#include "view/best_fit.h"
#include "view/kinds.h"

enum {
    SMALL_RECORD = 32 << 10
};

typedef struct {
    dls_packed_role role;
    uint32_t field;
    uint64_t offset, token_size;
    const uint8_t *padding;
} column;

typedef struct {
    dls_view view;
    dls_finder finder;
    dls_offsets offsets;
    dls_packing_plan plan;
    uint64_t length;
    column columns[];
} packing;

/* The tokens of a row that come from one document. */
typedef struct {
    uint64_t number, done; /* of the pieces and the tokens before it in the row */
    dls_holder span;       /* without a plan of best fit, also where the document lies */
    uint64_t first, count; /* the latter is known only once it is opened, with such a plan */
    dls_record record;
    dls_value *values;
} piece;

static bool has_piece(const packing *self, uint64_t row, const piece *piece)
{
    const uint64_t *starts = self->plan.row_starts.items;
    return starts ? starts[row] + piece->number < dls_min(starts[row + 1], self->plan.pieces.count)
                  : piece->done < self->length &&
                        row * self->length + piece->done < dls_offsets_rows(&self->offsets);
}

static bool find_piece(const packing *self, uint64_t row, piece *piece)
{
    if (self->plan.row_starts.items) {
        uint64_t found = self->plan.pieces.items[self->plan.row_starts.items[row] + piece->number];
        piece->span.index = found >> DLS_PART_BITS;
        piece->first = found % (1 << DLS_PART_BITS) * self->length;
        piece->count = 0;
        return piece->span.index < self->view.sources[0]->count ||
               dls_fail_malformed("the plan names no document");
    }
    uint64_t token = row * self->length + piece->done;
    if (!(piece->number ? dls_offsets_next(&self->offsets, &piece->span)
                        : dls_offsets_find(&self->offsets, token, &piece->span)))
        return false;
    piece->first = token - piece->span.start;
    piece->count = dls_min(piece->span.end - token, self->length - piece->done);
    return true;
}

static bool open_document(const packing *self, dls_scratch *scratch, piece *piece)
{
    piece->values = dls_scratch_take(scratch, (self->finder.last + 1UL) * sizeof *piece->values);
    return piece->values &&
           dls_view_open(self->view.sources[0], piece->span.index, scratch, &piece->record) &&
           dls_finder_run(&self->finder, &piece->record, piece->values);
}

/* Opens field i of the document, and chooses the piece in it. `length` is that of field 0. */
static bool open_field(const packing *self, uint32_t i, piece *piece, uint64_t *length,
                       dls_sequence *tokens)
{
    if (!dls_sequence_open(piece->values[self->columns[i].field], &self->view.layout.children[i],
                           tokens))
        return false;
    if (i > 0 && tokens->length != *length)
        return dls_fail(DLS_VALUE, "the fields to pack differ in length: %lu and %lu", *length,
                        tokens->length);
    *length = tokens->length;
    uint64_t counted = dls_min(tokens->length, self->plan.longest);
    if (self->plan.row_starts.items)
        piece->count = dls_min(counted - dls_min(piece->first, counted), self->length);
    else if (counted != piece->span.end - piece->span.start)
        piece->count = 0;
    dls_sequence_choose(tokens, piece->first, piece->count);
    return (piece->count > 0 && piece->count <= self->length - piece->done) ||
           dls_fail_malformed("a field does not have the length that its store gives for it");
}

#define FILL(type, value)                                                                          \
    for (uint64_t at = 0; at < count; at++)                                                        \
        ((type *)out)[at] = (type)(value);

static void number_tokens(dls_packed_role role, const piece *piece, uint64_t count, void *out)
{
    uint64_t number = piece->number, index = piece->span.index;
    if (role == DLS_PACKED_POSITIONS)
        FILL(int64_t, at)
    else if (role == DLS_PACKED_SEGMENTS)
        FILL(int32_t, number)
    else
        FILL(int64_t, index)
}

static bool copy_piece(const packing *self, dls_scratch *scratch, piece *piece, uint8_t *row)
{
    dls_sequence tokens;
    uint64_t length = 0;
    if (!open_document(self, scratch, piece))
        return false;
    for (uint32_t i = 0; i < self->view.layout.count; i++) {
        const column *column = &self->columns[i];
        uint8_t *out = row + column->offset + piece->done * column->token_size;
        if (column->role != DLS_PACKED_TOKENS)
            number_tokens(column->role, piece, piece->count, out);
        else if (!open_field(self, i, piece, &length, &tokens) ||
                 !dls_sequence_read(&tokens, &self->view.layout.children[i], scratch, out))
            return false;
    }
    return true;
}

/* Its positions count from 0 too, so that a model takes the padding for one more document. */
static void pad(const packing *self, const piece *after, uint8_t *row)
{
    uint64_t count = self->length - after->done;
    for (uint32_t i = 0; i < self->view.layout.count; i++) {
        const column *column = &self->columns[i];
        uint8_t *out = row + column->offset + after->done * column->token_size;
        uint64_t size = count * column->token_size, done = self->view.layout.children[i].item_size;
        if (column->role == DLS_PACKED_POSITIONS) {
            number_tokens(column->role, after, count, out);
        } else if (size) {
            for (memcpy(out, column->padding, done); done < size; done *= 2)
                memcpy(out + done, out, dls_min(done, size - done));
        }
    }
}

static bool open_row(const dls_view *view, uint64_t index, dls_scratch *scratch, dls_record *record)
{
    const packing *self = (const packing *)view;
    uint8_t *row = dls_scratch_take(scratch, view->layout.size);
    if (!row)
        return false;
    piece piece;
    piece.span.index = 0;
    for (piece.number = piece.done = 0; has_piece(self, index, &piece); piece.number++) {
        dls_scratch before = *scratch;
        if (!find_piece(self, index, &piece))
            return false;
        if (!copy_piece(self, scratch, &piece, row))
            return dls_view_blame(view->sources[0], piece.span.index);
        piece.done += piece.count;
        dls_scratch_rewind(scratch, before);
    }
    pad(self, &piece, row);
    dls_record_begin(record, &view->layout, false);
    record->values = dls_cursor_over(row, view->layout.size);
    return true;
}

static void plan_piece(const packing *self, piece *piece, dls_ranges *ranges)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_sequence tokens;
    uint64_t length = 0, count = piece->count;
    if (dls_view_plan_if_small(self->view.sources[0], piece->span.index, SMALL_RECORD, ranges) ||
        !open_document(self, &scratch, piece))
        return;
    for (uint32_t i = 0; i < self->view.layout.count; i++)
        if (self->columns[i].role == DLS_PACKED_TOKENS &&
            open_field(self, i, piece, &length, &tokens) && tokens.value.node->tag != DLS_LIST)
            (void)!dls_payload_plan_box(&tokens.payload, tokens.start, tokens.count, ranges);
    piece->count = count;
}

static void plan(const dls_view *view, uint64_t index, dls_planner *planner)
{
    const packing *self = (const packing *)view;
    piece piece;
    for (piece.number = piece.done = 0;
         planner->ranges && has_piece(self, index, &piece) && find_piece(self, index, &piece);
         piece.number++, piece.done += piece.count)
        plan_piece(self, &piece, planner->ranges);
}

static void blame(const dls_view *view, uint64_t index)
{
    (void)view;
    dls_error_add_place("packed row %lu", index);
}

static void free_finder(dls_view *view)
{
    dls_finder_free(&((packing *)view)->finder);
}

static bool add_column(packing *self, const dls_packed_field *field)
{
    dls_node *row = &self->view.layout, *node = &row->children[row->count];
    if (!dls_view_make_layout(&self->view, field->type, node))
        return false;
    column *added = &self->columns[row->count++];
    node->key =
        (dls_bytes){dls_view_keep(&self->view, field->key.data, field->key.size), field->key.size};
    *added = (column){field->role, field->field,
                      dls_round_up(row->size, dls_item_alignment(node->item_size)),
                      node->size / self->length,
                      dls_view_keep(&self->view, field->padding.data, field->padding.size)};
    row->size = added->offset + node->size;
    row->descendants++;
    self->view.read_size += field->role == DLS_PACKED_TOKENS ? node->size : 0;
    return node->key.data && added->padding;
}

static bool keep_plan(packing *self)
{
    dls_view *view = &self->view;
    dls_packing_plan *plan = &self->plan;
    if (plan->row_starts.items) {
        view->count = plan->row_starts.count - 1;
        return dls_view_borrow(view, &plan->pieces) && dls_view_borrow(view, &plan->row_starts);
    }
    if (!dls_offsets_keep(view, plan->stretches, plan->stretch_count, &self->offsets))
        return false;
    view->count = (dls_offsets_rows(&self->offsets) + self->length - 1) / self->length;
    return true;
}

dls_view *dls_packing_new(dls_view *source, dls_finder finder, const dls_packed_field *fields,
                          uint32_t field_count, dls_packing_plan plan_of_rows)
{
    static const dls_view_kind kind = {NULL, open_row, plan, blame, free_finder};
    packing *self = dls_view_new(&kind, sizeof *self + field_count * sizeof(column), &source, 1);
    if (!self) {
        dls_finder_free(&finder);
        return NULL;
    }
    dls_view *view = &self->view;
    self->finder = finder;
    self->plan = plan_of_rows;
    self->length = fields->type.shape[0];
    view->is_assembled = true;
    view->read_size = 0;
    view->layout = (dls_node){.tag = DLS_DICT, .is_fixed = true, .hash = (uintptr_t)view};
    view->layout.children = dls_scratch_take(&view->memory, field_count * sizeof(dls_node));
    bool is_made = view->layout.children;
    for (uint32_t i = 0; is_made && i < field_count; i++)
        is_made = add_column(self, &fields[i]);
    return dls_view_if(is_made && keep_plan(self), view);
}
