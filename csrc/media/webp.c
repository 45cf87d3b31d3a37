/* The decoder for still WebP images, lossy or lossless, with libwebp. */
#include "media/decoder.h"

#include <webp/decode.h>

enum {
    FILE_HEADER_SIZE = 12, /* "RIFF", the size of what follows that, and "WEBP" */
    CHUNK_HEADER_SIZE = 8,
    EXTENDED_HEADER_SIZE = 10,
    ALPHA_FLAG = 0x10,
    STILL_FLAGS = 0x3C, /* a profile, alpha, EXIF and XMP */
};

typedef struct {
    WebPDecoderConfig config;
    dls_bytes file;
    dls_image_mode mode;
} dls_webp;

static uint64_t size_of_chunk(const uint8_t *chunk)
{
    uint32_t size;
    memcpy(&size, chunk + 4, sizeof size);
    return CHUNK_HEADER_SIZE + (uint64_t)size + size % 2;
}

static bool is(const uint8_t *chunk, const char *type)
{
    return memcmp(chunk, type, 4) == 0;
}

/* Whether the file has all its chunks, and they hold one image. libwebp's decoder stops at the
 * crop's last row, and unlike Pillow it takes alpha that the header does not announce. */
static bool is_whole_and_still(dls_bytes file)
{
    if (file.size < FILE_HEADER_SIZE || !is(file.data + 8, "WEBP") ||
        size_of_chunk(file.data) > file.size)
        return false;
    uint64_t end = size_of_chunk(file.data);
    int flags = 0, images = 0;
    for (uint64_t at = FILE_HEADER_SIZE; at < end; at += size_of_chunk(file.data + at)) {
        const uint8_t *chunk = file.data + at;
        if (end - at < CHUNK_HEADER_SIZE || size_of_chunk(chunk) > end - at)
            return false;
        if (is(chunk, "VP8X")) {
            if (at > FILE_HEADER_SIZE ||
                size_of_chunk(chunk) != CHUNK_HEADER_SIZE + EXTENDED_HEADER_SIZE)
                return false;
            flags = chunk[CHUNK_HEADER_SIZE];
        }
        if (is(chunk, "ALPH") && (images > 0 || !(flags & ALPHA_FLAG)))
            return false;
        images += is(chunk, "VP8 ") || is(chunk, "VP8L");
    }
    return images == 1 && !(flags & ~STILL_FLAGS);
}

static bool open_webp(dls_bytes file, dls_image_mode mode, dls_scratch *scratch, dls_image *image)
{
    bool is_colour_or_grey = mode == DLS_MODE_L || mode == DLS_MODE_RGB || mode == DLS_MODE_RGBA;
    if (!is_colour_or_grey || !is_whole_and_still(file))
        return true;
    dls_webp *webp = dls_scratch_take(scratch, sizeof *webp);
    if (!webp)
        return false;
    *webp = (dls_webp){.file = file, .mode = mode};
    WebPBitstreamFeatures *features = &webp->config.input;
    if (WebPInitDecoderConfig(&webp->config) &&
        WebPGetFeatures(file.data, file.size, features) == VP8_STATUS_OK)
        *image = (dls_image){.state = webp, .size = {features->height, features->width}};
    return true;
}

/* Lossy colour has half the resolution, and is interpolated from neighbours inside the crop. So the
 * crop gets a margin, and starts on an even pixel. */
static dls_span with_margin(dls_span span, int64_t size)
{
    int64_t start = dls_clamp(span.start - 1, 0, size) / 2 * 2;
    return (dls_span){start, dls_clamp(dls_span_end(span) + 1, 0, size) - start};
}

static bool convert(dls_picture *picture, dls_image_mode mode, dls_scratch *scratch)
{
    dls_picture in = *picture;
    *picture = dls_mode_picture(mode, 0, 0);
    uint8_t *out = dls_picture_renew(picture, in.height, in.width, scratch);
    for (int64_t y = 0; out && y < in.height; y++)
        dls_mode_convert(in.data + y * in.stride, in.channels, in.width, picture->channels,
                         out + y * picture->stride);
    return out != NULL;
}

static bool decode_webp(dls_image *image, bool portable, int reduction, const dls_box *box,
                        dls_scratch *scratch, dls_picture *picture)
{
    (void)portable, (void)reduction;
    dls_webp *webp = image->state;
    WebPDecoderConfig *config = &webp->config;
    dls_span rows = with_margin(box->along[DLS_Y], image->size[DLS_Y]);
    dls_span columns = with_margin(box->along[DLS_X], image->size[DLS_X]);
    bool keeps_alpha = webp->mode == DLS_MODE_RGBA && config->input.has_alpha;
    if (keeps_alpha) /* libwebp gets filtered alpha wrong if it skips the first rows */
        rows = (dls_span){0, dls_span_end(rows)};
    dls_image_mode decoded = keeps_alpha ? DLS_MODE_RGBA : DLS_MODE_RGB;
    *picture = dls_mode_picture(decoded, 0, 0);
    uint8_t *out = dls_picture_renew(picture, rows.size, columns.size, scratch);
    if (!out)
        return false;
    config->options.use_cropping = true;
    config->options.crop_top = rows.start;
    config->options.crop_height = rows.size;
    config->options.crop_left = columns.start;
    config->options.crop_width = columns.size;
    config->output.colorspace = keeps_alpha ? MODE_RGBA : MODE_RGB;
    config->output.is_external_memory = true;
    config->output.u.RGBA = (WebPRGBABuffer){out, picture->stride, rows.size * picture->stride};
    if (WebPDecode(webp->file.data, webp->file.size, config) != VP8_STATUS_OK)
        return dls_image_decline(image);
    dls_box inner = *box;
    inner.along[DLS_Y].start -= rows.start;
    inner.along[DLS_X].start -= columns.start;
    dls_picture_narrow(picture, &inner);
    return decoded == webp->mode || convert(picture, webp->mode, scratch);
}

const dls_decoder dls_webp_decoder = {"RIFF", 1, open_webp, decode_webp, NULL, NULL};
