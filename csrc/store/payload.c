#include "store/payload.h"

#include <fcntl.h>

#include "format/box.h"
#include "format/chunk.h"

enum {
    LARGEST_UNCONFIRMED_LINK = 16 << 20, /* a second open would slow down small files */
    LARGEST_SPAN = 64 << 10,
    LONGEST_RUN_IN_A_SPAN = 16 << 10,
    CACHE_LINE = 64,
};

/* One pass over a box either copies it to `out` or lists its bytes in `ranges`. */
typedef struct {
    const dls_payload *payload;
    const dls_file *file;
    const uint64_t *start, *count;
    uint8_t *out;
    dls_ranges *ranges;
    bool may_be_cold;
} box_pass;

/* A patch is many small pieces. If the first is not in memory, fetch them all together. */
static bool fetch_if_cold(box_pass *pass, dls_extent first)
{
    if (!pass->may_be_cold)
        return true;
    pass->may_be_cold = false;
    if (!pass->file->object && (dls_file_is_checked(pass->file, first.offset, first.size) ||
                                dls_range_is_cached(pass->file, first)))
        return true;
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    dls_ranges *lacking = pass->file->object ? dls_purpose_now()->lacking : NULL;
    if (!dls_payload_plan_box(pass->payload, pass->start, pass->count, lacking ? lacking : &ranges))
        return false;
    dls_ranges_fetch(&ranges, NULL);
    return true;
}

static void begin_runs(const box_pass *pass, dls_runs *runs)
{
    const dls_payload *payload = pass->payload;
    dls_runs_begin(payload->ndim, payload->item_size, pass->count,
                   (dls_corner){payload->shape, pass->start}, (dls_corner){pass->count, NULL},
                   runs);
}

/* The runs from this one on that lie at even steps, along the last axis that divides them. */
static uint64_t runs_in_line(const dls_runs *runs)
{
    return runs->axes[runs->outer_axes - 1].count - runs->axes[runs->outer_axes - 1].at;
}

/* Moves past `count` of those; false after the box's last. */
static bool pass_runs(dls_runs *runs, uint64_t count)
{
    uint32_t axis = runs->outer_axes - 1;
    runs->axes[axis].at += count - 1;
    runs->from += (count - 1) * runs->axes[axis].from_step;
    runs->to += (count - 1) * runs->axes[axis].to_step;
    return dls_runs_next(runs);
}

/* Without a mapping, runs that lie close together are read as one span, gaps and all. A system
 * call costs about as much as copying a page. A shorter gap also holds no whole page, so the pages
 * that are fetched and checked are still just those of the box. */
__attribute__((noinline)) static bool read_spans(box_pass *pass, dls_runs *runs)
{
    _Alignas(CACHE_LINE) uint8_t spare[CACHE_LINE + LARGEST_SPAN];
    uint64_t size = runs->size, step = runs->axes[runs->outer_axes - 1].from_step;
    dls_runs ahead;
    begin_runs(pass, &ahead);
    for (bool has_more = true; has_more;) {
        uint64_t first = ahead.from, end, count = 0;
        do {
            uint64_t room = first + LARGEST_SPAN - ahead.from - size;
            uint64_t taken = dls_min(runs_in_line(&ahead), 1 + room / step);
            end = ahead.from + (taken - 1) * step + size;
            count += taken;
            has_more = pass_runs(&ahead, taken);
        } while (has_more && ahead.from - end < DLS_PAGE &&
                 ahead.from + size - first <= LARGEST_SPAN);
        /* The kernel copies fastest from the start of one cache line to that of another. */
        uint64_t offset = pass->payload->blob.offset + first, before = offset % CACHE_LINE;
        dls_extent span = {offset - before, before + end - first};
        if (!fetch_if_cold(pass, span) ||
            !dls_file_read_unconfirmed(pass->file, span.offset, span.size, spare))
            return false;
        for (uint64_t taken; count > 0; count -= taken, pass_runs(runs, taken)) {
            const uint8_t *from = spare + before + (runs->from - first);
            uint8_t *to = pass->out + runs->to;
            taken = dls_min(runs_in_line(runs), count);
            for (uint64_t i = 0; i < taken; i++)
                memcpy(to + i * size, from + i * step, size);
        }
    }
    return true;
}

/* Long runs are read straight into their place, which saves more than a system call costs. */
static bool has_spans(const dls_runs *runs)
{
    return runs->outer_axes > 0 && runs->size <= LONGEST_RUN_IN_A_SPAN &&
           runs->axes[runs->outer_axes - 1].from_step - runs->size < DLS_PAGE;
}

enum {
    RUNS_AHEAD = 16,
    LONGEST_PRELOADED_RUN = 1024,
};

/* False after the last run. */
static inline bool preload_next(const box_pass *pass, dls_runs *runs)
{
    if (!dls_runs_next(runs))
        return false;
    const uint8_t *run = pass->file->map + pass->payload->blob.offset + runs->from;
    for (uint64_t at = 0; at < runs->size; at += CACHE_LINE)
        __builtin_prefetch(run + at, 0, 2);
    __builtin_prefetch(run + runs->size - 1, 0, 2);
    return true;
}

static bool pass_over_raw(box_pass *pass)
{
    const dls_payload *payload = pass->payload;
    dls_runs runs;
    begin_runs(pass, &runs);
    if (payload->storage == DLS_INLINE) {
        if (pass->out)
            dls_runs_copy(&runs, payload->data, pass->out);
        return true;
    }
    if (pass->out && !pass->file->map && has_spans(&runs))
        return read_spans(pass, &runs);
    /* Short rows are too far apart for the processor to see the next one coming. */
    dls_runs ahead = runs;
    bool looks_ahead = pass->out && pass->file->map && runs.size <= LONGEST_PRELOADED_RUN;
    for (int i = 0; i < RUNS_AHEAD; i++)
        looks_ahead = looks_ahead && preload_next(pass, &ahead);
    do {
        dls_extent run = {payload->blob.offset + runs.from, runs.size};
        looks_ahead = looks_ahead && preload_next(pass, &ahead);
        if (!pass->out)
            dls_ranges_add(pass->ranges, pass->file, run);
        else if (!fetch_if_cold(pass, run) ||
                 !dls_file_read_unconfirmed(pass->file, run.offset, run.size, pass->out + runs.to))
            return false;
    } while (dls_runs_next(&runs));
    return true;
}

/* Reads the grid from the end of a compressed blob, and gives the size of its chunks together. */
static bool load_grid(const box_pass *pass, dls_grid *grid, uint64_t *chunks_size)
{
    const dls_payload *payload = pass->payload;
    grid->ndim = payload->ndim;
    grid->item_size = payload->item_size;
    grid->shape = payload->shape;
    uint64_t shape_size = payload->ndim * sizeof *grid->chunk_shape;
    if (shape_size > payload->blob.size)
        return dls_fail_malformed("a compressed payload is cut short");
    uint64_t before_shape = payload->blob.size - shape_size;
    if (!dls_file_read(pass->file, payload->blob.offset + before_shape, shape_size,
                       grid->chunk_shape) ||
        !dls_grid_complete(grid))
        return false;
    if (grid->chunk_count > before_shape / sizeof(uint64_t))
        return dls_fail_malformed("a compressed payload is cut short");
    *chunks_size = before_shape - grid->chunk_count * sizeof(uint64_t);
    return true;
}

static bool locate_chunk(const box_pass *pass, uint64_t chunks_size, uint64_t chunk,
                         dls_extent *stored)
{
    uint64_t blob = pass->payload->blob.offset, ends[2] = {0, 0}, wanted = chunk ? 2 : 1;
    if (!dls_file_read_unconfirmed(pass->file,
                                   blob + chunks_size + (chunk + 1 - wanted) * sizeof *ends,
                                   wanted * sizeof *ends, ends + 2 - wanted))
        return false;
    if (ends[0] >= ends[1] || ends[1] > chunks_size)
        return dls_fail_malformed("a chunk lies outside its payload");
    *stored = (dls_extent){blob + ends[0], ends[1] - ends[0]};
    return true;
}

/* Copies the part of one chunk that lies in the box. */
static bool copy_chunk(const box_pass *pass, const dls_grid *grid, uint64_t chunk,
                       dls_extent stored)
{
    uint64_t corner[DLS_MAX_DIMS], shape[DLS_MAX_DIMS];
    uint64_t size = dls_grid_box(grid, chunk, corner, shape);
    if (stored.size > size)
        return dls_fail_malformed("a chunk is larger than its data");
    uint64_t in_chunk[DLS_MAX_DIMS], in_box[DLS_MAX_DIMS], shared[DLS_MAX_DIMS];
    for (uint32_t axis = 0; axis < grid->ndim; axis++) {
        uint64_t low = dls_max(corner[axis], pass->start[axis]);
        uint64_t high = dls_min(corner[axis] + shape[axis], pass->start[axis] + pass->count[axis]);
        in_chunk[axis] = low - corner[axis];
        in_box[axis] = low - pass->start[axis];
        shared[axis] = high - low;
    }
    dls_runs runs;
    dls_runs_begin(grid->ndim, grid->item_size, shared, (dls_corner){shape, in_chunk},
                   (dls_corner){pass->count, in_box}, &runs);

    _Alignas(64) uint8_t whole[DLS_MAX_CHUNK], spare[DLS_MAX_CHUNK];
    const uint8_t *bytes = whole;
    if (pass->file->map)
        bytes = dls_file_peek(pass->file, stored.offset, stored.size, NULL);
    else if (!dls_file_read_unconfirmed(pass->file, stored.offset, stored.size, whole))
        return false;
    uint8_t *target = runs.size == size ? pass->out + runs.to : whole;
    if (!bytes || !dls_chunk_expand(pass->payload->codec, grid->item_size, bytes, stored.size, size,
                                    spare, target))
        return false;
    if (target == whole)
        dls_runs_copy(&runs, whole, pass->out);
    return true;
}

static bool pass_over_chunks(box_pass *pass)
{
    dls_grid grid;
    uint64_t chunks_size, first[DLS_MAX_DIMS], touched[DLS_MAX_DIMS];
    if (!load_grid(pass, &grid, &chunks_size))
        return false;
    for (uint32_t axis = 0; axis < grid.ndim; axis++) {
        uint64_t side = grid.chunk_shape[axis];
        first[axis] = pass->start[axis] / side;
        touched[axis] = (pass->start[axis] + pass->count[axis] - 1) / side - first[axis] + 1;
    }
    /* The touched chunks are a box themselves, in an array whose items are chunk numbers. */
    dls_runs runs;
    dls_runs_begin(grid.ndim, 1, touched, (dls_corner){grid.across, first},
                   (dls_corner){touched, NULL}, &runs);
    do {
        for (uint64_t chunk = runs.from; chunk < runs.from + runs.size; chunk++) {
            dls_extent stored;
            if (!locate_chunk(pass, chunks_size, chunk, &stored))
                return false;
            if (!pass->out)
                dls_ranges_add(pass->ranges, pass->file, stored);
            else if (!fetch_if_cold(pass, stored) || !copy_chunk(pass, &grid, chunk, stored))
                return false;
        }
    } while (dls_runs_next(&runs));
    return true;
}

static bool pass_over_box(box_pass *pass)
{
    const dls_payload *payload = pass->payload;
    for (uint32_t axis = 0; axis < payload->ndim; axis++)
        if (pass->count[axis] == 0)
            return true;
    if (payload->size == 0)
        return true;
    pass->file = payload->storage == DLS_INLINE ? NULL : &payload->record->store->file;
    return (payload->codec == DLS_RAW ? pass_over_raw(pass) : pass_over_chunks(pass)) &&
           (!pass->file || dls_file_confirm(pass->file));
}

bool dls_payload_read_box(const dls_payload *payload, const uint64_t *start, const uint64_t *count,
                          void *out)
{
    box_pass pass = {payload, .start = start, .count = count, .out = out, .may_be_cold = true};
    return pass_over_box(&pass);
}

bool dls_payload_plan_box(const dls_payload *payload, const uint64_t *start, const uint64_t *count,
                          dls_ranges *ranges)
{
    box_pass pass = {payload, .start = start, .count = count, .ranges = ranges};
    return pass_over_box(&pass);
}

const char *dls_payload_link_path(const dls_payload *payload, dls_scratch *scratch)
{
    const char *root = payload->record->store->link_root;
    size_t root_size = strlen(root);
    char *path = dls_scratch_take(scratch, root_size + payload->link.size + 2);
    if (!path)
        return NULL;
    char *end = mempcpy(path, root, root_size);
    *end++ = '/';
    end = mempcpy(end, payload->link.data, payload->link.size);
    *end = '\0';
    return path;
}

/* Without `out`, only checks the file. */
static bool read_link(const dls_payload *payload, dls_extent part, void *out)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    const char *path = dls_payload_link_path(payload, &scratch);
    if (!path)
        return false;
    DLS_CLEANUP(dls_close) int fd = dls_open(path, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG))
        return dls_fail(DLS_CORRUPT, "the linked file %s is missing; restore it or build again",
                        path);
    if (fd < 0 || DLS_SYS(fstat, fd, &status) < 0)
        return dls_fail_system(errno, path);
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size != payload->size ||
        dls_modified_ns(&status) != payload->modified_ns)
        return dls_fail(DLS_CORRUPT, "the linked file %s has changed; build the store again", path);
    return !out || dls_read_at(fd, path, part.offset, part.size, out) || dls_fail_at("%s", path);
}

bool dls_payload_confirm_size(const dls_payload *payload)
{
    return payload->storage != DLS_LINKED || payload->size <= LARGEST_UNCONFIRMED_LINK ||
           read_link(payload, (dls_extent){0}, NULL);
}

bool dls_payload_read(const dls_payload *payload, void *out)
{
    static const uint64_t origin[DLS_MAX_DIMS];
    if (payload->storage == DLS_LINKED)
        return read_link(payload, (dls_extent){0, payload->size}, out);
    if (payload->storage == DLS_APART && payload->codec == DLS_RAW)
        return dls_file_read(&payload->record->store->file, payload->blob.offset, payload->size,
                             out);
    if (payload->storage == DLS_APART)
        return dls_payload_read_box(payload, origin, payload->shape, out);
    if (payload->size)
        memcpy(out, payload->data, payload->size);
    return true;
}

bool dls_payload_read_part(const dls_payload *payload, dls_extent part, void *out)
{
    if (payload->storage == DLS_LINKED)
        return read_link(payload, part, out);
    box_pass pass = {payload, .start = &part.offset, .count = &part.size, .out = out};
    return pass_over_box(&pass);
}

const uint8_t *dls_payload_view(const dls_payload *payload, dls_scratch *scratch)
{
    if (payload->storage == DLS_INLINE)
        return payload->data;
    if (dls_payload_is_mapped(payload))
        return dls_file_peek(&payload->record->store->file, payload->blob.offset, payload->size,
                             NULL);
    if (!dls_payload_confirm_size(payload))
        return NULL;
    uint8_t *copy = dls_scratch_take(scratch, payload->size);
    return copy && dls_payload_read(payload, copy) ? copy : NULL;
}
