/* libjpeg-turbo decoding a crop and doing nothing else, for the `images` scenario to call. */
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

/* `box` is left, top, width and height. `out` has room for the crop's rows at the image's width. */
void crop_decode(const uint8_t *file, size_t size, const uint32_t *box, uint8_t *out)
{
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct info = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, file, size);
    jpeg_read_header(&info, TRUE);
    info.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info);
    JDIMENSION left = box[0], width = box[2];
    jpeg_crop_scanline(&info, &left, &width);
    jpeg_skip_scanlines(&info, box[1]);
    for (uint32_t y = 0; y < box[3]; y++)
        jpeg_read_scanlines(&info, (JSAMPROW[]){out + (size_t)y * width * 3}, 1);
    jpeg_destroy_decompress(&info);
}
