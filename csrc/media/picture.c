#include "media/picture.h"

#include <string.h>

/* Runs `statement` with `size` as a constant for the common sizes, which turns each memcpy in it
 * into a move. */
#define WITH_CONSTANT(size, value, statement)                                                      \
    switch (value) {                                                                               \
        CONSTANT_CASE(size, 1, statement)                                                          \
        CONSTANT_CASE(size, 2, statement)                                                          \
        CONSTANT_CASE(size, 3, statement)                                                          \
        CONSTANT_CASE(size, 4, statement)                                                          \
        CONSTANT_CASE(size, 8, statement)                                                          \
        CONSTANT_CASE(size, 12, statement)                                                         \
    default: {                                                                                     \
        const int64_t size = (value);                                                              \
        statement;                                                                                 \
    }                                                                                              \
    }
#define CONSTANT_CASE(size, constant, statement)                                                   \
    case constant: {                                                                               \
        const int64_t size = (constant);                                                           \
        statement;                                                                                 \
    } break;

static void copy_every(const uint8_t *in, int64_t step, int64_t count, int64_t piece, uint8_t *out)
{
    WITH_CONSTANT(size, piece,
                  for (int64_t i = 0; i < count; i++) memcpy(out + i * size, in + i * step, size))
}

static void copy_reversed(const uint8_t *restrict in, int64_t count, int64_t piece,
                          uint8_t *restrict out)
{
    WITH_CONSTANT(size, piece,
                  for (int64_t i = 0; i < count; i++)
                      memcpy(out + i * size, in + (count - 1 - i) * size, size))
}

static void copy_listed(const uint8_t *in, const int64_t *list, int64_t count, int64_t piece,
                        uint8_t *out)
{
    WITH_CONSTANT(size, piece,
                  for (int64_t i = 0; i < count; i++)
                      memcpy(out + i * size, in + list[i] * size, size))
}

void dls_repeat(const uint8_t *pattern, size_t pattern_size, size_t size, uint8_t *out)
{
    if (memcmp(pattern, pattern + 1, pattern_size - 1) == 0)
        memset(out, pattern[0], size);
    else
        copy_every(pattern, 0, (int64_t)(size / pattern_size), (int64_t)pattern_size, out);
}

uint8_t *dls_picture_renew(dls_picture *picture, int64_t height, int64_t width,
                           dls_scratch *scratch)
{
    int64_t stride = width * dls_picture_pixel_size(picture);
    size_t size;
    if (__builtin_mul_overflow(height, stride, &size))
        size = SIZE_MAX;
    uint8_t *data = dls_scratch_take(scratch, size);
    *picture = (dls_picture){data,   height, width, picture->channels, picture->item_size,
                             stride, false,  true};
    return data;
}

static void write_planes(const dls_picture *picture, const dls_kernels *kernels, uint8_t *out)
{
    int64_t item = picture->item_size, pixel = dls_picture_pixel_size(picture);
    int64_t width = picture->width, plane = picture->height * width * item;
    for (int64_t y = 0; y < picture->height; y++, out += width * item) {
        const uint8_t *row = picture->data + y * picture->stride;
        if (item == 1 && pixel == 3) {
            kernels->split_rgb(row, width, picture->mirrored, plane, out);
            continue;
        }
        const uint8_t *first = picture->mirrored ? row + (width - 1) * pixel : row;
        for (int64_t c = 0; c < picture->channels; c++)
            copy_every(first + c * item, picture->mirrored ? -pixel : pixel, width, item,
                       out + c * plane);
    }
}

/* The short rows of a patch are too far apart for the processor to see the next one coming.
 * Inlined, because GCC drops a call that only prefetches. */
__attribute__((always_inline)) static inline void
prefetch_rows(const dls_picture *picture, int64_t row_size, const uint8_t *out)
{
    enum {
        LINE = 64,
        LONGEST_ROW = 1024,
        LARGEST_PATCH = 64 << 10
    };
    bool is_dense = picture->stride == row_size || picture->stride == -row_size;
    if (is_dense || row_size > LONGEST_ROW || row_size * picture->height > LARGEST_PATCH)
        return;
    for (int64_t y = 0; y < picture->height; y++) {
        const uint8_t *row = picture->data + y * picture->stride;
        for (int64_t x = 0; x < row_size; x += LINE) {
            __builtin_prefetch(row + x, 0, 2);
            __builtin_prefetch(out + y * row_size + x, 1, 2);
        }
        __builtin_prefetch(row + row_size - 1, 0, 2);
    }
}

static inline void write_row(const uint8_t *row, int64_t width, int64_t pixel, bool mirrored,
                             const dls_kernels *kernels, uint8_t *out)
{
    if (!mirrored)
        memcpy(out, row, width * pixel);
    else if (pixel == 1)
        kernels->mirror_bytes(row, width, out);
    else if (pixel == 3)
        kernels->mirror_rgb(row, width, out);
    else
        copy_reversed(row, width, pixel, out);
}

void dls_picture_write(const dls_picture *picture, const dls_kernels *kernels, bool planar,
                       uint8_t *out)
{
    int64_t pixel = dls_picture_pixel_size(picture), row_size = picture->width * pixel;
    if (row_size == 0)
        return;
    if (dls_picture_is_packed(picture, planar)) {
        memcpy(out, picture->data, picture->height * row_size);
        return;
    }
    prefetch_rows(picture, row_size, out);
    if (planar && picture->channels > 1) {
        write_planes(picture, kernels, out);
        return;
    }
    for (int64_t y = 0; y < picture->height; y++, out += row_size)
        write_row(picture->data + y * picture->stride, picture->width, pixel, picture->mirrored,
                  kernels, out);
}

bool dls_picture_pack(dls_picture *picture, const dls_kernels *kernels, dls_scratch *scratch)
{
    dls_picture old = *picture;
    uint8_t *out = dls_picture_renew(picture, old.height, old.width, scratch);
    if (out)
        dls_picture_write(&old, kernels, false, out);
    return out != NULL;
}

/* Four rows of four-byte pixels, a square at a time. Returns the columns that it has done. */
static int64_t transpose_words(const uint8_t *in, int64_t stride, int64_t width, uint8_t *out,
                               int64_t out_stride)
{
    typedef uint32_t four __attribute__((vector_size(16)));
    int64_t x = 0;
    for (; x + 4 <= width; x += 4) {
        four rows[4];
        for (int i = 0; i < 4; i++)
            memcpy(&rows[i], in + i * stride + 4 * x, sizeof(four));
        /* Weaving twice takes eight shuffles; compilers would move the items one by one. */
        for (int round = 0; round < 2; round++) {
            four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
            rows[0] = (four){a[0], c[0], a[1], c[1]};
            rows[1] = (four){a[2], c[2], a[3], c[3]};
            rows[2] = (four){b[0], d[0], b[1], d[1]};
            rows[3] = (four){b[2], d[2], b[3], d[3]};
        }
        for (int i = 0; i < 4; i++)
            memcpy(out + (x + i) * out_stride, &rows[i], sizeof(four));
    }
    return x;
}

/* The same for eight rows of bytes, which trade ever larger parts in pairs. */
static int64_t transpose_bytes(const uint8_t *in, int64_t stride, int64_t width, uint8_t *out,
                               int64_t out_stride)
{
    static const uint64_t LOW[] = {0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF};
    int64_t x = 0;
    for (; x + 8 <= width; x += 8) {
        uint64_t rows[8];
        for (int i = 0; i < 8; i++)
            memcpy(&rows[i], in + i * stride + x, sizeof *rows);
#pragma GCC unroll 12
        for (int pair = 0; pair < 12; pair++) {
            int level = pair / 4, apart = 1 << level,
                i = pair % 4 / apart * 2 * apart + pair % apart;
            uint64_t traded = (rows[i] >> 8 * apart ^ rows[i + apart]) & LOW[level];
            rows[i] ^= traded << 8 * apart;
            rows[i + apart] ^= traded;
        }
        for (int i = 0; i < 8; i++)
            memcpy(out + (x + i) * out_stride, &rows[i], sizeof *rows);
    }
    return x;
}

bool dls_picture_transpose(dls_picture *picture, dls_scratch *scratch)
{
    enum {
        STRIP = 32 /* rows at a time, whose cache lines last from one column to the next */
    };
    dls_picture old = *picture;
    int64_t pixel = dls_picture_pixel_size(picture);
    uint8_t *out = dls_picture_renew(picture, old.width, old.height, scratch);
    for (int64_t y = 0; out && y < old.height; y += STRIP) {
        int64_t rows = dls_clamp(old.height - y, 0, STRIP), x = 0;
        for (int64_t i = y; pixel == 4 && rows % 4 == 0 && i < y + rows; i += 4)
            x = transpose_words(old.data + i * old.stride, old.stride, old.width, out + 4 * i,
                                picture->stride);
        for (int64_t i = y; pixel == 1 && rows % 8 == 0 && i < y + rows; i += 8)
            x = transpose_bytes(old.data + i * old.stride, old.stride, old.width, out + i,
                                picture->stride);
        for (; x < old.width; x++)
            copy_every(old.data + y * old.stride + x * pixel, old.stride, rows, pixel,
                       out + x * picture->stride + y * pixel);
    }
    return out != NULL;
}

bool dls_picture_pick(dls_picture *picture, const int64_t *rows, int64_t height,
                      const int64_t *columns, int64_t width, dls_scratch *scratch)
{
    dls_picture old = *picture;
    int64_t pixel = dls_picture_pixel_size(&old);
    uint8_t *out = dls_picture_renew(picture, height, width, scratch);
    if (!out)
        return false;
    for (int64_t y = 0; y < height; y++, out += picture->stride) {
        const uint8_t *row = old.data + rows[y] * old.stride;
        /* Most rows of a mask are like the one before. */
        if (y > 0 && (rows[y] == rows[y - 1] ||
                      memcmp(row, old.data + rows[y - 1] * old.stride, old.width * pixel) == 0))
            memcpy(out, out - picture->stride, picture->stride);
        else
            copy_listed(row, columns, width, pixel, out);
    }
    return true;
}

int64_t dls_border_source(dls_border_mode mode, int64_t size, int64_t position)
{
    bool is_inside = position >= 0 && position < size;
    if (mode == DLS_BORDER_CONSTANT || mode == DLS_BORDER_EDGE || size == 1 || is_inside)
        return dls_clamp(position, 0, size - 1);
    int64_t repeated = mode == DLS_BORDER_SYMMETRIC;
    int64_t period = 2 * (size - 1 + repeated);
    int64_t phase = (position % period + period) % period;
    return phase < size ? phase : period - phase - repeated;
}

dls_span dls_border_reach(dls_border_mode mode, int64_t size, dls_span wanted)
{
    int64_t first = dls_clamp(wanted.start, 0, size - 1);
    int64_t last = dls_clamp(dls_span_end(wanted) - 1, 0, size - 1);
    if (mode == DLS_BORDER_REFLECT || mode == DLS_BORDER_SYMMETRIC) {
        if (wanted.start < 0)
            last = dls_clamp(-wanted.start, last, size - 1);
        if (dls_span_end(wanted) > size)
            first = dls_clamp(2 * size - 1 - dls_span_end(wanted), 0, first);
    }
    return (dls_span){first, last - first + 1};
}

bool dls_picture_pad(dls_picture *picture, const dls_border *border, const int64_t *size,
                     const dls_box *wanted, const dls_kernels *kernels, dls_scratch *scratch)
{
    dls_span rows = wanted->along[DLS_Y], columns = wanted->along[DLS_X];
    int64_t top = dls_border_reach(border->mode, size[DLS_Y], rows).start;
    int64_t left = dls_border_reach(border->mode, size[DLS_X], columns).start;
    int64_t pixel = dls_picture_pixel_size(picture);
    /* Columns from `inside` to `outside` are the image's own. */
    int64_t inside = dls_clamp(-columns.start, 0, columns.size);
    int64_t outside = dls_clamp(size[DLS_X] - columns.start, inside, columns.size);
    bool constant = border->mode == DLS_BORDER_CONSTANT;

    dls_picture old = *picture;
    uint8_t *out = dls_picture_renew(picture, rows.size, columns.size, scratch);
    int64_t *sources = dls_scratch_take(scratch, constant ? 0 : columns.size * sizeof *sources);
    if (!out || !sources)
        return false;
    if (constant)
        dls_repeat(border->fill, border->fill_size, rows.size * picture->stride, out);
    for (int64_t x = 0; !constant && x < columns.size; x++) {
        int64_t source = dls_border_source(border->mode, size[DLS_X], columns.start + x) - left;
        sources[x] = old.mirrored ? old.width - 1 - source : source;
    }
    int64_t own =
        old.mirrored ? old.width - (columns.start + outside - left) : columns.start + inside - left;

    for (int64_t y = rows.start; y < dls_span_end(rows); y++, out += picture->stride) {
        if (constant && (y < 0 || y >= size[DLS_Y]))
            continue;
        const uint8_t *row =
            old.data + (dls_border_source(border->mode, size[DLS_Y], y) - top) * old.stride;
        if (outside > inside)
            write_row(row + own * pixel, outside - inside, pixel, old.mirrored, kernels,
                      out + inside * pixel);
        if (!constant) {
            copy_listed(row, sources, inside, pixel, out);
            copy_listed(row, sources + outside, columns.size - outside, pixel,
                        out + outside * pixel);
        }
    }
    return true;
}
