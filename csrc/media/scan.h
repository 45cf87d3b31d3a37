/* A faster entropy decoder for libjpeg-turbo, which does all the other stages.
 *
 * Every block before a crop's last must be parsed to find where the next begins, and for a
 * photograph that is most of the work. This decoder passes over blocks outside the crop several
 * symbols at a time. It handles only flawless data, for which its coefficients are libjpeg's. */
#ifndef DLS_SCAN_H
#define DLS_SCAN_H

#include <stdio.h>

#include <jpeglib.h>

#include "media/picture.h"

/* The msg_code that the error handler is called with at any flaw. Start over without this. */
enum {
    DLS_SCAN_GAVE_UP = 1000
};

/* Call after jpeg_start_decompress on a single Huffman scan held in memory. `columns` are those of
 * the output that jpeg_crop_scanline kept. Does nothing on a system that it is not made for. */
bool dls_scan_take_over(j_decompress_ptr info, dls_span columns, dls_scratch *scratch) DLS_CHECKED;

#endif
