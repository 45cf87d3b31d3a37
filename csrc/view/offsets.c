#include "view/offsets.h"

enum {
    GOOD_GUESSES = 8 /* then every other step halves the range, in case the lengths are sorted */
};

static bool fits_its_table(const dls_stretch *stretch)
{
    uint64_t size = stretch->store ? stretch->store->sections[DLS_COLUMNS].size : 0;
    if (stretch->store)
        return stretch->column <= size && stretch->records <= (size - stretch->column) / 8;
    return stretch->totals.items ? stretch->totals.count == stretch->records
                                 : stretch->records == 0 || stretch->rows % stretch->records == 0;
}

bool dls_offsets_keep(dls_view *view, const dls_stretch *stretches, uint64_t count,
                      dls_offsets *offsets)
{
    *offsets = (dls_offsets){count, dls_view_keep(view, stretches, count * sizeof *stretches),
                             dls_scratch_take(&view->memory, (count + 1) * sizeof(uint64_t)),
                             dls_scratch_take(&view->memory, (count + 1) * sizeof(uint64_t))};
    if (!offsets->stretches || !offsets->first_records || !offsets->first_rows)
        return false;
    offsets->first_records[0] = offsets->first_rows[0] = 0;
    for (uint64_t i = 0; i < count; i++) {
        dls_stretch *stretch = &offsets->stretches[i];
        if (stretch->totals.items && !dls_view_borrow(view, &stretch->totals))
            return false;
        offsets->first_records[i + 1] = offsets->first_records[i] + stretch->records;
        offsets->first_rows[i + 1] = offsets->first_rows[i] + stretch->rows;
        if ((offsets->first_rows[i + 1] | stretch->rows | stretch->before) >> 62 ||
            (stretch->rows && !stretch->records) || !fits_its_table(stretch))
            return dls_fail_malformed("an array has an impossible length");
    }
    return offsets->first_records[count] == view->sources[0]->count ||
           dls_fail(DLS_VALUE, "the lengths are not those of the records");
}

/* The rows in the stretch's first `count` records, of which there is at least one. */
static inline bool total_of(const dls_stretch *stretch, uint64_t count, uint64_t *total)
{
    if (stretch->store) {
        const dls_file *file = &stretch->store->file;
        uint64_t at =
            stretch->store->sections[DLS_COLUMNS].offset + stretch->column + 8 * (count - 1);
        if (file->map && dls_file_is_checked(file, at, sizeof *total))
            memcpy(total, file->map + at, sizeof *total);
        else if (!dls_file_read_unconfirmed(file, at, sizeof *total, total))
            return dls_fail_at("%s", file->path);
    } else {
        *total = stretch->totals.items ? stretch->totals.items[count - 1]
                                       : stretch->rows / stretch->records * count;
    }
    *total -= stretch->before;
    return true;
}

static bool out_of_order(const dls_stretch *stretch)
{
    (void)dls_fail_malformed("a negative length");
    return stretch->store && dls_fail_at("%s", stretch->store->file.path);
}

/* It guesses as if the lengths were equal, which touches two or three pages and not twenty. */
bool dls_offsets_find(const dls_offsets *offsets, uint64_t row, dls_holder *span)
{
    uint64_t number = dls_find_start(offsets->first_rows, offsets->count, row);
    const dls_stretch *stretch = &offsets->stretches[number];
    uint64_t base = offsets->first_rows[number], wanted = row - base;
    uint64_t low = 0, high = stretch->records, start = 0, end = stretch->rows;
    for (uint32_t step = 0; high - low > 1; step++) {
        double share = step >= GOOD_GUESSES && step % 2 == 0
                           ? 0.5
                           : (double)(wanted - start) / (double)(end - start);
        uint64_t middle = low + (uint64_t)(share * (double)(high - low)), total;
        middle = dls_min(dls_max(middle, low + 1), high - 1);
        if (!total_of(stretch, middle, &total))
            return false;
        if (total < start || total > end)
            return out_of_order(stretch);
        if (total <= wanted)
            low = middle, start = total;
        else
            high = middle, end = total;
    }
    *span = (dls_holder){offsets->first_records[number] + low, base + start, base + end, number};
    return true;
}

bool dls_offsets_next(const dls_offsets *offsets, dls_holder *span)
{
    const dls_stretch *stretch = &offsets->stretches[span->stretch];
    uint64_t count = span->index + 2 - offsets->first_records[span->stretch], total = 0;
    uint64_t base = offsets->first_rows[span->stretch];
    if (count <= stretch->records && !total_of(stretch, count, &total))
        return false;
    if (total > stretch->rows)
        return out_of_order(stretch);
    if (base + total <= span->end)
        return dls_offsets_find(offsets, span->end, span);
    *span = (dls_holder){span->index + 1, span->end, base + total, span->stretch};
    return true;
}
