/* The image formats that C decodes. A file that no decoder takes is left to Pillow. */
#ifndef DLS_DECODER_H
#define DLS_DECODER_H

#include "base/cursor.h"
#include "media/modes.h"

enum {
    DLS_PIXEL_LIMIT = 178956970 /* where Pillow stops too */
};

/* An image whose header has been read. Close it before its scratch is reset. */
typedef struct {
    const struct dls_decoder *decoder; /* NULL if no decoder takes the file */
    void *state;
    int64_t size[DLS_AXES];
    int colour_coarseness; /* if over 1, reduce it that many times less, or its colour blurs */
    bool is_declined;      /* by a decode, which then failed without an error */
} dls_image;

/* To add a format, define one and list it in decoder.c. */
typedef struct dls_decoder {
    const char *signature; /* how its files begin */
    int most_reduction;    /* a power of two */
    /* Sets `state` and `size`, or leaves `state` NULL to decline the file. */
    bool (*open)(dls_bytes file, dls_image_mode mode, dls_scratch *scratch, dls_image *image);
    /* Decodes `box` of the image reduced `reduction` times, its size rounded up. Works once. The
     * pixels are those of a whole decode, whether or not it is `portable`. It may still
     * decline the file. */
    bool (*decode)(dls_image *image, bool portable, int reduction, const dls_box *box,
                   dls_scratch *scratch, dls_picture *picture);
    void (*close)(void *state); /* or NULL */
    /* Whether damage after the first row can be ruled out without decoding. Or NULL. */
    bool (*looks_sound)(const dls_image *image);
} dls_decoder;

/* Reads the header, to decode to `mode` later. A failure leaves nothing to close. */
bool dls_image_open(dls_bytes file, dls_image_mode mode, dls_scratch *scratch,
                    dls_image *image) DLS_CHECKED;
void dls_image_close(dls_image *image);

typedef enum {
    DLS_IMAGE_UNKNOWN, /* only Pillow can tell */
    DLS_IMAGE_FLAWED,  /* a decoder took it, and then declined it */
    DLS_IMAGE_SOUND,
} dls_image_verdict;

/* Decodes as little as will tell, or `everything`. It fails for a file past a limit. */
bool dls_image_check(dls_bytes file, bool everything, dls_image_verdict *verdict) DLS_CHECKED;

/* For `return dls_image_decline(image)` in a decode, which leaves the file to Pillow after all. */
static inline bool dls_image_decline(dls_image *image)
{
    image->is_declined = true;
    return false;
}

#endif
