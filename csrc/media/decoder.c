#include "media/decoder.h"

extern const dls_decoder dls_jpeg_decoder, dls_png_decoder, dls_webp_decoder;

static const dls_decoder *const DECODERS[] = {&dls_jpeg_decoder, &dls_png_decoder,
                                              &dls_webp_decoder, NULL};

bool dls_image_open(dls_bytes file, dls_image_mode mode, dls_scratch *scratch, dls_image *image)
{
    *image = (dls_image){0};
    for (const dls_decoder *const *each = DECODERS; *each && !image->state; each++) {
        size_t size = strlen((*each)->signature);
        if (file.size >= size && memcmp(file.data, (*each)->signature, size) == 0 &&
            !(*each)->open(file, mode, scratch, image))
            return false;
        image->decoder = image->state ? *each : NULL;
    }
    if (image->size[DLS_Y] * image->size[DLS_X] <= DLS_PIXEL_LIMIT)
        return true;
    dls_image_close(image);
    return dls_fail(DLS_CORRUPT, "the image has %ld x %ld pixels, over the limit of %d",
                    image->size[DLS_X], image->size[DLS_Y], DLS_PIXEL_LIMIT);
}

void dls_image_close(dls_image *image)
{
    if (image->decoder && image->decoder->close)
        image->decoder->close(image->state);
    image->decoder = NULL;
}

bool dls_image_check(dls_bytes file, bool everything, dls_image_verdict *verdict)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_CLEANUP(dls_image_close) dls_image image = {0};
    *verdict = DLS_IMAGE_UNKNOWN;
    if (!dls_image_open(file, DLS_MODE_RGB, &scratch, &image))
        return false;
    const dls_decoder *decoder = image.decoder;
    if (!decoder)
        return true;
    int reduction = decoder->most_reduction;
    bool can_tell = decoder->looks_sound, is_in_doubt = can_tell && !decoder->looks_sound(&image);
    int64_t rows = everything || !can_tell || is_in_doubt
                       ? (image.size[DLS_Y] + reduction - 1) / reduction
                       : 1;
    dls_picture column;
    bool is_decoded = decoder->decode(&image, false, reduction, &(dls_box){{{0, rows}, {0, 1}}},
                                      &scratch, &column);
    *verdict = !is_decoded ? DLS_IMAGE_FLAWED : is_in_doubt ? DLS_IMAGE_UNKNOWN : DLS_IMAGE_SOUND;
    return is_decoded || image.is_declined;
}
