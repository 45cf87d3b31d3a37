/* The decoder for still PNGs. It declines any flaw, since Pillow forgives some and not others. */
#include "media/decoder.h"

#include "media/png_filters.h"
#include "media/png_stream.h"

enum {
    MOST_INFLATION = 1032, /* two bits of deflate can stand for 258 bytes */
    ADAM7_PASSES = 7,
};

/* A pass holds every `step`th row and column, from `first` on. */
typedef struct {
    int first[DLS_AXES], step[DLS_AXES];
} pass;

static const pass ONLY_PASS = {{0, 0}, {1, 1}};
static const pass ADAM7[ADAM7_PASSES] = {{{0, 0}, {8, 8}}, {{0, 4}, {8, 8}}, {{4, 0}, {8, 4}},
                                         {{0, 2}, {4, 4}}, {{2, 0}, {4, 2}}, {{0, 1}, {2, 2}},
                                         {{1, 0}, {2, 1}}};

typedef struct {
    dls_png_chunks chunks;
    dls_image_mode mode;
    uint8_t palette[256][4]; /* as RGBA */
    dls_png_stream *stream;
    uint8_t *row, *above;                /* unfiltered */
    uint8_t *samples, *colours, *pixels; /* a row on its way to the mode */
} dls_png;

/* A mask's mode takes only the files that images.py reads alike whether or not it was asked for.
 * What a transparent colour means differs between Pillow's releases. */
static bool can_give(const dls_png_chunks *chunks, dls_image_mode mode)
{
    bool is_grey = chunks->channels == 1 && !chunks->is_indexed;
    if (is_grey && chunks->depth == 16) /* how it becomes 8 bits depends on all of its values */
        return mode == DLS_MODE_I16;
    switch (mode) {
    case DLS_MODE_L:
    case DLS_MODE_RGB:
        return true;
    case DLS_MODE_RGBA:
        return chunks->is_indexed || !chunks->transparency.data;
    case DLS_MODE_P:
        return chunks->is_indexed || (is_grey && chunks->depth > 1);
    case DLS_MODE_1:
        return is_grey && chunks->depth == 1;
    default:
        return false;
    }
}

static int64_t size_of_pixels(const dls_png_chunks *chunks, int64_t count)
{
    return (count * chunks->channels * chunks->depth + 7) / 8;
}

static bool open_png(dls_bytes file, dls_image_mode mode, dls_scratch *scratch, dls_image *image)
{
    dls_png_chunks chunks;
    if (!dls_png_chunks_read(file, &chunks) || !can_give(&chunks, mode))
        return true;
    uint64_t most_rows =
        chunks.stream_size * MOST_INFLATION / size_of_pixels(&chunks, chunks.width);
    if ((uint64_t)chunks.height > most_rows)
        return true;
    dls_png *png = dls_scratch_take(scratch, sizeof *png);
    if (!png)
        return false;
    *png = (dls_png){.chunks = chunks, .mode = mode};
    *image = (dls_image){.state = png, .size = {chunks.height, chunks.width}};
    return true;
}

/* An index beyond the palette is black. */
static void fill_palette(dls_png *png)
{
    dls_bytes colours = png->chunks.palette, alphas = png->chunks.transparency;
    for (uint64_t i = 0; i < 256; i++) {
        if (3 * i < colours.size)
            memcpy(png->palette[i], colours.data + 3 * i, 3);
        png->palette[i][3] = i < alphas.size ? alphas.data[i] : 255;
    }
}

/* Some pixels of the row, with a byte for each sample. */
static const uint8_t *samples_of(const dls_png *png, dls_span columns)
{
    const dls_png_chunks *chunks = &png->chunks;
    const uint8_t *restrict row = png->row;
    uint8_t *restrict out = png->samples;
    int64_t depth = chunks->depth, first = columns.start * chunks->channels,
            count = columns.size * chunks->channels;
    if (depth == 8)
        return row + first;
    if (depth < 8) {
        int most = (1 << depth) - 1;
        int scale = chunks->is_indexed || png->mode == DLS_MODE_1 ? 1 : 255 / most;
        for (int64_t i = 0, bit = first * depth; i < count; i++, bit += depth)
            out[i] = (row[bit >> 3] >> (8 - depth - (bit & 7)) & most) * scale;
        return out;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = row[2 * (first + i)];
    return out;
}

static void convert_row(const dls_png *png, dls_span columns, int64_t channels,
                        uint8_t *restrict out)
{
    if (png->mode == DLS_MODE_I16) {
        const uint8_t *restrict in = png->row + 2 * columns.start;
        for (int64_t i = 0; i < 2 * columns.size; i += 2) {
            out[i] = in[i + 1];
            out[i + 1] = in[i];
        }
        return;
    }
    const uint8_t *samples = samples_of(png, columns);
    if (png->chunks.is_indexed && png->mode != DLS_MODE_P) {
        uint8_t *colours = png->colours;
        for (int64_t x = 0; x < columns.size; x++)
            memcpy(colours + 4 * x, png->palette[samples[x]], 4);
        dls_mode_convert(colours, 4, columns.size, channels, out);
    } else {
        dls_mode_convert(samples, png->chunks.channels, columns.size, channels, out);
    }
}

/* How many rows or columns of a pass come before that of the image. */
static int64_t count_before(const pass *pass, int axis, int64_t place)
{
    return (place - pass->first[axis] + pass->step[axis] - 1) / pass->step[axis];
}

/* With the byte that names the filter. A pass without columns has no rows in the stream. */
static int64_t row_size(const dls_png_chunks *chunks, const pass *pass)
{
    int64_t width = count_before(pass, DLS_X, chunks->width);
    return width ? 1 + size_of_pixels(chunks, width) : 0;
}

/* Reads `row_count` rows, and writes their pixels that lie in the box to `out`, the picture's
 * memory. No pixel depends on one to its right, so unfiltering stops at the box's edge. */
static bool read_pass(dls_png *png, const pass *pass, int64_t row_count, const dls_box *box,
                      const dls_picture *picture, uint8_t *out)
{
    const dls_png_chunks *chunks = &png->chunks;
    dls_span rows = box->along[DLS_Y], columns = box->along[DLS_X];
    int64_t left = count_before(pass, DLS_X, columns.start),
            right = count_before(pass, DLS_X, dls_span_end(columns));
    int64_t size = row_size(chunks, pass), used = size_of_pixels(chunks, right);
    int64_t pixel_size = dls_picture_pixel_size(picture), step = pass->step[DLS_X];
    memset(png->row, 0, used);
    for (int64_t i = 0; size > 0 && i < row_count; i++) {
        uint8_t *above = png->row;
        png->row = png->above;
        png->above = above;
        const uint8_t *in = dls_png_stream_read(png->stream, size);
        if (!in ||
            !dls_png_unfilter(in[0], in + 1, above, used, size_of_pixels(chunks, 1), png->row))
            return false;
        int64_t y = pass->first[DLS_Y] + i * pass->step[DLS_Y] - rows.start;
        if (y < 0 || y >= rows.size)
            continue;
        uint8_t *target = out + y * picture->stride;
        /* Converting may write past the row, where an earlier pass has left pixels. */
        convert_row(png, (dls_span){left, right - left}, picture->channels,
                    chunks->is_interlaced ? png->pixels : target);
        for (int64_t x = left; chunks->is_interlaced && x < right; x++)
            memcpy(target + (pass->first[DLS_X] + x * step - columns.start) * pixel_size,
                   png->pixels + (x - left) * pixel_size, pixel_size);
    }
    return true;
}

static bool take_rows(dls_png *png, dls_span columns, dls_scratch *scratch)
{
    int64_t unfiltered = size_of_pixels(&png->chunks, dls_span_end(columns));
    return (png->row = dls_scratch_take(scratch, unfiltered)) &&
           (png->above = dls_scratch_take(scratch, unfiltered)) &&
           (png->samples = dls_scratch_take(scratch, 4 * columns.size)) &&
           (png->colours = dls_scratch_take(scratch, 4 * columns.size)) &&
           (png->pixels = dls_scratch_take(scratch, 4 * columns.size));
}

static bool decode_png(dls_image *image, bool portable, int reduction, const dls_box *box,
                       dls_scratch *scratch, dls_picture *picture)
{
    (void)portable, (void)reduction;
    dls_png *png = image->state;
    const dls_png_chunks *chunks = &png->chunks;
    const pass *passes = chunks->is_interlaced ? ADAM7 : &ONLY_PASS;
    int pass_count = chunks->is_interlaced ? ADAM7_PASSES : 1;
    int64_t bottom = dls_span_end(box->along[DLS_Y]), row_counts[ADAM7_PASSES], needed = 0;
    for (int i = 0; i < pass_count; i++) { /* only the last pass can stop below the box */
        row_counts[i] =
            count_before(&passes[i], DLS_Y, i + 1 < pass_count ? chunks->height : bottom);
        needed += row_counts[i] * row_size(chunks, &passes[i]);
    }
    png->stream = dls_png_stream_new(chunks, needed, bottom == chunks->height,
                                     row_size(chunks, &ONLY_PASS), scratch);
    if (!png->stream || !take_rows(png, box->along[DLS_X], scratch))
        return false;
    *picture = dls_mode_picture(png->mode, 0, 0);
    uint8_t *out =
        dls_picture_renew(picture, box->along[DLS_Y].size, box->along[DLS_X].size, scratch);
    if (!out)
        return false;
    if (chunks->is_indexed)
        fill_palette(png);
    for (int i = 0; i < pass_count; i++)
        if (!read_pass(png, &passes[i], row_counts[i], box, picture, out))
            return dls_image_decline(image);
    return true;
}

/* Opening has tested every chunk's checksum. */
static bool has_checksums(const dls_image *image)
{
    (void)image;
    return true;
}

const dls_decoder dls_png_decoder = {"\x89PNG\r\n\x1A\n", 1,    open_png,
                                     decode_png,          NULL, has_checksums};
