/* Decodes a part of a JPEG with libjpeg-turbo. */
#ifndef DLS_JPEG_H
#define DLS_JPEG_H

#include "media/picture.h"

enum {
    DLS_PIXEL_LIMIT = 178956970, /* where Pillow stops too */
    DLS_JPEG_MOST_REDUCTION = 8,
};

typedef struct dls_jpeg dls_jpeg;

/* Reads the header, to decode to 1 or 3 `channels` later. Gives NULL, without failing, for a file
 * that is no grey or colour JPEG that libjpeg knows. The decoder lives in the scratch, and must be
 * closed before that is reset. */
bool dls_jpeg_open(const uint8_t *file, size_t file_size, int channels, dls_scratch *scratch,
                   dls_jpeg **jpeg) DLS_CHECKED;
void dls_jpeg_close(dls_jpeg *jpeg);

void dls_jpeg_size(const dls_jpeg *jpeg, int64_t *size);

/* Decodes `box` of the image reduced 1, 2, 4 or 8 times, its size rounded up. Works once. The
 * pixels are those of a whole decode, with `own_scan` (see scan.h) or without. */
bool dls_jpeg_decode(dls_jpeg *jpeg, bool own_scan, int reduction, const dls_box *box,
                     dls_scratch *scratch, dls_picture *picture) DLS_CHECKED;

#endif
