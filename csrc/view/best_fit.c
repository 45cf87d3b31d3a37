/* Best fit, longest first, within batches of neighbouring documents. All documents at once would
 * pad a little less, but a row would then be read from all over the store. */
#include "view/best_fit.h"

#include "base/scratch.h"

enum {
    ROWS_A_BATCH = 2048,
    MOST_IN_A_BATCH = 1 << 22,
    MOST_ROWS = 2 * ROWS_A_BATCH + 4, /* at most one is half empty */
    NONE = UINT16_MAX,
};

typedef struct {
    uint32_t length;
    /* For each document, what is left of it after its whole rows, and the row that this is in. */
    uint32_t *rests, *longest_first;
    uint16_t *rows;
    uint32_t *counts;
    /* For each amount of room, a stack of the rows with that much, and a bit if there are any. */
    uint16_t *tops, below[MOST_ROWS];
    uint64_t *bits, *summary;
    uint64_t sizes[MOST_ROWS], next_piece[MOST_ROWS];
} packer;

static void push(packer *self, uint32_t room, uint16_t row)
{
    bool has_others = self->bits[room / 64] >> room % 64 & 1;
    self->below[row] = has_others ? self->tops[room] : NONE;
    self->tops[room] = row;
    self->bits[room / 64] |= (uint64_t)1 << room % 64;
    self->summary[room / 4096] |= (uint64_t)1 << room / 64 % 64;
}

static uint16_t pop(packer *self, uint32_t room)
{
    uint16_t row = self->tops[room];
    if ((self->tops[room] = self->below[row]) == NONE &&
        !(self->bits[room / 64] &= ~((uint64_t)1 << room % 64)))
        self->summary[room / 4096] &= ~((uint64_t)1 << room / 64 % 64);
    return row;
}

/* The least room of at least `size` that a row has; the length of a row if none has. */
static uint32_t least_room(const packer *self, uint32_t size)
{
    uint32_t word = size / 64;
    if (self->bits[word] >> size % 64)
        return size + (uint32_t)__builtin_ctzll(self->bits[word] >> size % 64);
    uint64_t later = self->summary[word / 64] & ~(uint64_t)1 << word % 64;
    for (word /= 64; !later; later = self->summary[word])
        if (++word > self->length / 4096)
            return self->length;
    word = word * 64 + (uint32_t)__builtin_ctzll(later);
    return word * 64 + (uint32_t)__builtin_ctzll(self->bits[word]);
}

static void fit(packer *self, uint32_t count)
{
    uint32_t length = self->length, sorted = 0, row_count = 0;
    for (uint32_t rest = length; rest-- > 0;) {
        uint32_t equal = self->counts[rest];
        self->counts[rest] = sorted;
        sorted += equal;
    }
    for (uint32_t i = 0; i < count; i++)
        self->longest_first[self->counts[self->rests[i]]++] = i;
    memset(self->bits, 0, (length / 64 + 1) * sizeof *self->bits);
    memset(self->summary, 0, (length / 4096 + 1) * sizeof *self->summary);
    for (uint32_t i = 0, rest; i < count && (rest = self->rests[self->longest_first[i]]); i++) {
        uint32_t room = least_room(self, rest);
        uint16_t row = room < length ? pop(self, room) : (uint16_t)row_count++;
        self->sizes[row] = room < length ? self->sizes[row] + 1 : 1;
        self->next_piece[row] = UINT64_MAX;
        self->rows[self->longest_first[i]] = row;
        if (room > rest)
            push(self, room - rest, row);
    }
}

/* Rows come in the order of their first documents, and the pieces of a row in theirs. */
static bool list(packer *self, const int64_t *lengths, uint64_t first, uint32_t count,
                 uint64_t piece_count, dls_buffer *pieces, dls_buffer *row_starts)
{
    if (!dls_buffer_reserve(pieces, piece_count * sizeof(uint64_t)))
        return false;
    uint64_t *out = DLS_ITEMS(uint64_t, pieces), end = DLS_COUNT(uint64_t, pieces);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t piece = (first + i) << DLS_PART_BITS;
        for (int64_t left = lengths[first + i]; left >= self->length; left -= self->length) {
            dls_buffer_put(row_starts, &end, sizeof end);
            out[end++] = piece++;
        }
        if (!self->rests[i])
            continue;
        uint16_t row = self->rows[i];
        if (self->next_piece[row] == UINT64_MAX) {
            dls_buffer_put(row_starts, &end, sizeof end);
            self->next_piece[row] = end;
            end += self->sizes[row];
        }
        out[self->next_piece[row]++] = piece;
    }
    pieces->size = end * sizeof end;
    return true;
}

bool dls_best_fit(const int64_t *lengths, uint64_t count, uint64_t row_length, dls_buffer *pieces,
                  dls_buffer *row_starts)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch memory = {0};
    uint64_t most = dls_min(count, MOST_IN_A_BATCH);
    packer *self = dls_scratch_take(&memory, sizeof *self);
    if (!self || !(self->rests = dls_scratch_take(&memory, most * sizeof *self->rests)) ||
        !(self->longest_first = dls_scratch_take(&memory, most * sizeof *self->longest_first)) ||
        !(self->rows = dls_scratch_take(&memory, most * sizeof *self->rows)) ||
        !(self->counts = dls_scratch_take(&memory, row_length * sizeof *self->counts)) ||
        !(self->tops = dls_scratch_take(&memory, row_length * sizeof *self->tops)) ||
        !(self->bits = dls_scratch_take(&memory, (row_length / 64 + 1) * sizeof *self->bits)) ||
        !(self->summary = dls_scratch_take(&memory, (row_length / 4096 + 1) * sizeof(uint64_t))))
        return false;
    self->length = (uint32_t)row_length;
    for (uint64_t first = 0, taken; first < count; first += taken) {
        uint64_t tokens = 0, piece_count = 0;
        memset(self->counts, 0, row_length * sizeof *self->counts);
        for (taken = 0; taken < dls_min(most, count - first) && tokens < ROWS_A_BATCH * row_length;
             taken++) {
            uint64_t length = (uint64_t)lengths[first + taken];
            uint64_t whole = length < row_length ? 0 : length / row_length;
            if (whole >> DLS_PART_BITS)
                return dls_fail(DLS_VALUE, "record %lu would fill more than 16 million rows",
                                first + taken);
            uint32_t rest = self->rests[taken] = (uint32_t)(length - whole * row_length);
            self->counts[rest]++;
            tokens += rest;
            piece_count += whole + (rest > 0);
        }
        fit(self, (uint32_t)taken);
        if (!list(self, lengths, first, (uint32_t)taken, piece_count, pieces, row_starts))
            return false;
    }
    dls_buffer_put(row_starts, &(uint64_t){DLS_COUNT(uint64_t, pieces)}, sizeof(uint64_t));
    return !row_starts->failed;
}
