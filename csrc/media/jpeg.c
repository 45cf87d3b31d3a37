/* The decoder for grey and colour JPEGs, with libjpeg-turbo. Pillow judges a flawed file. */
#include "media/decoder.h"

#include <setjmp.h>
#include <string.h>

#include "media/scan.h"

#include <jerror.h>

enum {
    ROWS_AT_ONCE = 16,
    MOST_SCANS = 500, /* a few bytes make a scan, and each is a pass over the whole image */
};

typedef struct {
    struct jpeg_decompress_struct info; /* first, so that libjpeg's pointer is ours too */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    dls_bytes file;
    dls_image_mode mode;
    bool in_one_scan; /* of Huffman codes */
    bool is_flawed;
} dls_jpeg;

static void give_up(j_common_ptr info)
{
    if (info->err->msg_code == JERR_OUT_OF_MEMORY)
        dls_error_set(DLS_NO_MEMORY, "out of memory");
    else
        ((dls_jpeg *)info)->is_flawed = true;
    longjmp(((dls_jpeg *)info)->escape, 1);
}

/* When data runs out, libjpeg only warns and goes on in grey. A single scan that lacks nothing but
 * its end marker is whole, and the other warnings are about files that decode well. */
static void judge_warning(j_common_ptr info, int level)
{
    int code = info->err->msg_code;
    bool ended_early = code == JWRN_JPEG_EOF && !((dls_jpeg *)info)->in_one_scan;
    if (level < 0 && (code == JWRN_HIT_MARKER || ended_early))
        give_up(info);
}

static void limit_scans(j_common_ptr info)
{
    dls_jpeg *jpeg = (dls_jpeg *)info;
    if (jpeg->info.input_scan_number > MOST_SCANS) {
        dls_error_set(DLS_CORRUPT, "the JPEG image has more than %d scans", MOST_SCANS);
        longjmp(jpeg->escape, 1);
    }
}

static bool read_header(dls_jpeg *jpeg)
{
    if (setjmp(jpeg->escape))
        return false;
    jpeg_create_decompress(&jpeg->info);
    jpeg->progress.progress_monitor = limit_scans;
    jpeg->info.progress = &jpeg->progress;
    jpeg_mem_src(&jpeg->info, jpeg->file.data, jpeg->file.size);
    jpeg_read_header(&jpeg->info, TRUE);
    jpeg->info.out_color_space = jpeg->mode == DLS_MODE_L ? JCS_GRAYSCALE : JCS_RGB;
    jpeg->in_one_scan = !jpeg_has_multiple_scans(&jpeg->info) && !jpeg->info.arith_code;
    return true;
}

/* A sequential scan that does not cover all coefficients is lossless, and has no blocks to crop. */
static bool is_ordinary(j_decompress_ptr info)
{
    return info->data_precision == 8 && (info->num_components == 1 || info->num_components == 3) &&
           (info->progressive_mode || info->Se == DCTSIZE2 - 1);
}

/* A reduced decode gives subsampled colour larger blocks, but only square ones. So 4:2:0 keeps all
 * the colour that the result can show, and 4:2:2 half of it. */
static int colour_coarseness(j_decompress_ptr info)
{
    if (info->out_color_space == JCS_GRAYSCALE || info->num_components == 1)
        return 1;
    int across = info->max_h_samp_factor / info->comp_info[1].h_samp_factor;
    int down = info->max_v_samp_factor / info->comp_info[1].v_samp_factor;
    return across == down ? 1 : across > 2 * down || down > 2 * across ? 4 : 2;
}

static void close_jpeg(void *jpeg)
{
    jpeg_destroy_decompress(&((dls_jpeg *)jpeg)->info);
}

static bool open_jpeg(dls_bytes file, dls_image_mode mode, dls_scratch *scratch, dls_image *image)
{
    if (mode != DLS_MODE_L && mode != DLS_MODE_RGB)
        return true;
    dls_jpeg *jpeg = dls_scratch_take(scratch, sizeof *jpeg);
    if (!jpeg)
        return false;
    *jpeg = (dls_jpeg){.file = file, .mode = mode};
    struct jpeg_decompress_struct *info = &jpeg->info;
    info->err = jpeg_std_error(&jpeg->errors);
    jpeg->errors.error_exit = give_up;
    jpeg->errors.emit_message = judge_warning;
    if (read_header(jpeg) && is_ordinary(info))
        *image = (dls_image){.state = jpeg,
                             .size = {info->image_height, info->image_width},
                             .colour_coarseness = colour_coarseness(info)};
    else
        close_jpeg(jpeg);
    return true;
}

/* Compressed data never holds the end marker's two bytes, so a file that has them after its
 * header was not cut short. They lie at its end, or before a short trailer. */
static bool has_end_marker(const struct jpeg_source_mgr *source)
{
    const uint8_t *rest = source->next_input_byte, *at = rest + source->bytes_in_buffer;
    while ((at = memrchr(rest, JPEG_EOI, at - rest)) && at > rest)
        if (at[-1] == 0xFF)
            return true;
    return false;
}

/* libjpeg-turbo 2.1 crops and skips correctly only in the common layouts: 4:4:4, 4:2:2, 4:2:0. */
static bool can_crop(const dls_jpeg *jpeg)
{
    const jpeg_component_info *parts = jpeg->info.comp_info;
    for (int c = 1; c < jpeg->info.num_components; c++)
        if (parts[c].h_samp_factor != 1 || parts[c].v_samp_factor != 1)
            return false;
    int most = jpeg->info.num_components == 1 ? 1 : 2;
    return jpeg->in_one_scan && parts[0].h_samp_factor <= most &&
           parts[0].v_samp_factor <= parts[0].h_samp_factor;
}

/* Returns the first column that will be decoded. Subsampled colour is interpolated from its
 * neighbours, and in another way in a very narrow strip, so that gets a margin. */
static int64_t crop_columns(j_decompress_ptr info, dls_span columns)
{
    int64_t margin = info->max_h_samp_factor == 1 ? 0 : columns.size < 8 ? 8 : 2;
    JDIMENSION start = dls_clamp(columns.start - margin, 0, info->output_width);
    JDIMENSION size = dls_clamp(dls_span_end(columns) + margin, 0, info->output_width) - start;
    jpeg_crop_scanline(info, &start, &size);
    return start;
}

/* Reads up to row `end`. A stride of zero discards the rows. */
static void read_rows(j_decompress_ptr info, int64_t end, int64_t stride, uint8_t *out)
{
    while (info->output_scanline < end) {
        JSAMPROW rows[ROWS_AT_ONCE];
        int64_t count = dls_clamp(end - info->output_scanline, 0, stride ? ROWS_AT_ONCE : 1);
        for (int64_t y = 0; y < count; y++)
            rows[y] = out + y * stride;
        out += jpeg_read_scanlines(info, rows, count) * stride;
    }
}

static bool decode(dls_jpeg *jpeg, bool own_scan, int reduction, const dls_box *box,
                   dls_scratch *scratch, dls_picture *picture)
{
    j_decompress_ptr info = &jpeg->info;
    dls_span rows = box->along[DLS_Y], columns = box->along[DLS_X];
    bool looks_whole = has_end_marker(info->src);
    info->scale_denom = reduction;
    jpeg_start_decompress(info);
    int64_t left = can_crop(jpeg) ? crop_columns(info, columns) : 0;
    if (own_scan && jpeg->in_one_scan &&
        !dls_scan_take_over(info, (dls_span){left, info->output_width}, scratch))
        return false;
    if (can_crop(jpeg))
        jpeg_skip_scanlines(info, rows.start);
    *picture = (dls_picture){.channels = info->output_components, .item_size = 1};
    /* libjpeg's vector code is faster on aligned rows. */
    uint8_t *out = dls_picture_renew(picture, rows.size + 1,
                                     (int64_t)dls_round_up(info->output_width, 32), scratch);
    if (!out)
        return false;
    uint8_t *spare_row = out + rows.size * picture->stride;
    read_rows(info, rows.start, 0, spare_row);
    read_rows(info, dls_span_end(rows), picture->stride, out);
    if (!looks_whole) /* whether a file is refused must not depend on the crop */
        read_rows(info, info->output_height, 0, spare_row);
    dls_picture_narrow(picture, &(dls_box){{{0, rows.size}, {columns.start - left, columns.size}}});
    return true;
}

static bool try_decode(dls_jpeg *jpeg, bool own_scan, int reduction, const dls_box *box,
                       dls_scratch *scratch, dls_picture *picture)
{
    if (setjmp(jpeg->escape))
        return false;
    return decode(jpeg, own_scan, reduction, box, scratch, picture);
}

/* Unless it is `portable`, scan.c takes the place of libjpeg's entropy decoder. */
static bool decode_jpeg(dls_image *image, bool portable, int reduction, const dls_box *box,
                        dls_scratch *scratch, dls_picture *picture)
{
    dls_jpeg *jpeg = image->state;
    bool is_done = try_decode(jpeg, !portable, reduction, box, scratch, picture);
    if (!is_done && jpeg->errors.msg_code == DLS_SCAN_GAVE_UP) {
        jpeg_destroy_decompress(&jpeg->info);
        jpeg->is_flawed = false;
        is_done = read_header(jpeg) && try_decode(jpeg, false, reduction, box, scratch, picture);
    }
    return is_done || (jpeg->is_flawed && dls_image_decline(image));
}

/* Several scans are all read before the first row. A single one decodes whatever codes it holds,
 * and fails only on a stray marker or without its end. */
static bool has_plain_data(const dls_image *image)
{
    dls_jpeg *jpeg = image->state;
    if (jpeg_has_multiple_scans(&jpeg->info))
        return true;
    const uint8_t *at = jpeg->info.src->next_input_byte, *end = jpeg->file.data + jpeg->file.size;
    while ((at = memchr(at, 0xFF, end - at)) && ++at < end)
        if (*at != 0 && *at != 0xFF && (*at & ~7) != JPEG_RST0)
            return *at == JPEG_EOI;
    return false;
}

const dls_decoder dls_jpeg_decoder = {"\xFF\xD8\xFF", 8,          open_jpeg,
                                      decode_jpeg,    close_jpeg, has_plain_data};
