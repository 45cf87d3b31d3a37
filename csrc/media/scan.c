#include "media/scan.h"

#if defined(__x86_64__) && __has_include(<jpegint.h>)
#include <jpegint.h>
#include <string.h>

#include "media/huffman.h"

#define BMI2 __attribute__((target("bmi2")))
#define BMI2_INLINE __attribute__((target("bmi2"), always_inline)) inline

enum {
    LAST = DCTSIZE2 - 1,
    /* The most that one unit can read: the end of the data is checked only after each. */
    OVERRUN = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16,
};

/* The top `count` bits are the next to read; those below them are right too, or zero. */
typedef struct {
    uint64_t bits, count;
    const uint8_t *next;
} bit_reader;

typedef struct {
    bit_reader reader;
    uint8_t *segment, *segment_end; /* the data up to the next marker, without its escapes */
    const uint8_t *file, *file_end; /* what follows that */
    unsigned units_left, restarts;
    int64_t column, first_column, end_column; /* in units */
    struct {
        const dls_huffman *dc, *ac;
        uint16_t *last_dc;
    } blocks[D_MAX_BLOCKS_IN_MCU];
    uint16_t last_dc[MAX_COMPS_IN_SCAN];
} scan;

/* Where each coefficient of the zigzag order lies in its block. */
static const uint8_t UNZIGZAG[DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

/* Leaves at least 56 bits: enough for two entries of a table and the index of a third. */
static BMI2_INLINE void refill(bit_reader *reader)
{
    uint64_t word;
    memcpy(&word, reader->next, sizeof word);
    reader->bits |= __builtin_bswap64(word) >> reader->count;
    reader->next += (reader->count ^ 63) >> 3;
    reader->count |= 56;
}

static BMI2_INLINE void drop(bit_reader *reader, uint64_t length)
{
    reader->bits <<= length;
    reader->count -= length;
}

static BMI2_INLINE uint16_t take(bit_reader *reader, const dls_huffman_symbol *symbol)
{
    uint64_t length = symbol->length;
    uint16_t value = (reader->bits >> (-length & 63)) + symbol->bias;
    drop(reader, length);
    return value;
}

/* Finds any symbol, however long. */
static BMI2_INLINE dls_huffman_symbol find(bit_reader *reader, const dls_huffman *huffman, int bits)
{
    refill(reader);
    dls_huffman_symbol symbol = huffman->symbols[reader->bits >> (64 - bits)];
    return DLS_UNLIKELY(symbol.length == 0) ? dls_huffman_search(huffman, reader->bits) : symbol;
}

/* In these two, `at` is the zigzag position of the last coefficient read. The inner loops stop
 * before an entry that would reach the end of the block, or that is not in the table. Looking up
 * before refilling keeps the refill off the chain of dependent loads that sets their pace. */
static BMI2_INLINE bool read_block(bit_reader *reader, const dls_huffman *huffman, JCOEF *block)
{
    for (uint64_t at = 0;;) {
        const dls_huffman_symbol *symbol;
        for (;;) {
            symbol = &huffman->symbols[reader->bits >> (64 - DLS_HUFFMAN_AC_BITS)];
            refill(reader);
            if ((at += symbol->advance) >= LAST)
                break;
            block[UNZIGZAG[at]] = (JCOEF)take(reader, symbol);
            symbol = &huffman->symbols[reader->bits >> (64 - DLS_HUFFMAN_AC_BITS)];
            if ((at += symbol->advance) >= LAST)
                break;
            block[UNZIGZAG[at]] = (JCOEF)take(reader, symbol);
        }
        dls_huffman_symbol last = *symbol;
        if (DLS_UNLIKELY(last.length == 0)) {
            at -= last.advance;
            last = find(reader, huffman, DLS_HUFFMAN_AC_BITS);
            at += last.advance;
        }
        JCOEF value = (JCOEF)take(reader, &last);
        if (at > LAST)
            return last.advance == DLS_HUFFMAN_END_OF_BLOCK;
        block[UNZIGZAG[at]] = value;
        if (at == LAST)
            return true;
    }
}

static BMI2_INLINE bool skip_block(bit_reader *reader, const dls_huffman *huffman)
{
    const dls_huffman_leap *leaps = huffman->leaps + (1 << DLS_HUFFMAN_LEAP_BITS);
    for (uint64_t at = 0;;) {
        const dls_huffman_leap *leap;
        for (;;) {
            leap = &leaps[reader->bits >> (64 - DLS_HUFFMAN_LEAP_BITS)];
            refill(reader);
            if ((at += leap->advance) >= LAST)
                break;
            drop(reader, leap->length);
            leap = &leaps[reader->bits >> (64 - DLS_HUFFMAN_LEAP_BITS)];
            if ((at += leap->advance) >= LAST)
                break;
            drop(reader, leap->length);
        }
        if (at == LAST || at - DLS_HUFFMAN_END_OF_BLOCK < LAST) {
            drop(reader, leap->length);
            return true;
        }
        /* A full block has no end symbol, so the leap may have run into the next block. */
        at -= leap->advance;
        dls_huffman_symbol symbol = find(reader, huffman, DLS_HUFFMAN_AC_BITS);
        drop(reader, symbol.length);
        if ((at += symbol.advance) >= LAST)
            return at == LAST || symbol.advance == DLS_HUFFMAN_END_OF_BLOCK;
    }
}

/* Copies the data up to the next marker. In the file, 0xFF 0x00 stands for a byte of 0xFF. */
static void load_segment(scan *scan)
{
    uint8_t *out = scan->segment;
    const uint8_t *in = scan->file, *end = scan->file_end;
    for (;;) {
        const uint8_t *escape = memchr(in, 0xFF, end - in);
        size_t size = (escape ? escape : end) - in;
        memcpy(out, in, size);
        out += size;
        in += size;
        if (end - in < 2 || in[1] != 0)
            break;
        *out++ = 0xFF;
        in += 2;
    }
    memset(out, 0, 2 * sizeof(uint64_t));
    scan->file = in;
    scan->segment_end = out;
    scan->reader = (bit_reader){.next = scan->segment};
    memset(scan->last_dc, 0, sizeof scan->last_dc);
}

static bool restart(scan *scan, unsigned interval)
{
    if (scan->file_end - scan->file < 2 || scan->file[1] != JPEG_RST0 + scan->restarts++ % 8)
        return false;
    scan->file += 2;
    scan->units_left = interval;
    load_segment(scan);
    return true;
}

static BMI2_INLINE bool read_unit(j_decompress_ptr info, scan *scan, JBLOCKROW *blocks)
{
    if (info->restart_interval) {
        if (scan->units_left == 0 && !restart(scan, info->restart_interval))
            return false;
        scan->units_left--;
    }
    bool wanted = blocks && scan->column >= scan->first_column && scan->column < scan->end_column;
    if (++scan->column == info->MCUs_per_row)
        scan->column = 0;

    bit_reader reader = scan->reader;
    for (int i = 0; i < info->blocks_in_MCU; i++) {
        dls_huffman_symbol symbol = find(&reader, scan->blocks[i].dc, DLS_HUFFMAN_DC_BITS);
        if (symbol.length == 0)
            return false;
        uint16_t dc = *scan->blocks[i].last_dc += take(&reader, &symbol);
        if (wanted)
            blocks[i][0][0] = (JCOEF)dc;
        if (!(wanted ? read_block(&reader, scan->blocks[i].ac, blocks[i][0])
                     : skip_block(&reader, scan->blocks[i].ac)))
            return false;
    }
    scan->reader = reader;
    return reader.next - reader.count / 8 <= scan->segment_end;
}

/* libjpeg has zeroed the blocks, or passes NULL for a row that it skips. */
static BMI2 boolean decode_mcu(j_decompress_ptr info, JBLOCKROW *blocks)
{
    if (DLS_UNLIKELY(!read_unit(info, info->client_data, blocks))) {
        info->err->msg_code = DLS_SCAN_GAVE_UP;
        info->err->error_exit((j_common_ptr)info);
    }
    return TRUE;
}

static const dls_huffman *table_for(const JHUFF_TBL *table, bool is_dc, dls_scratch *scratch,
                                    dls_huffman **built)
{
    if (!*built && (*built = dls_scratch_take(scratch, sizeof **built)))
        dls_huffman_build(table->bits + 1, table->huffval, is_dc, *built);
    return *built;
}

bool dls_scan_take_over(j_decompress_ptr info, dls_span columns, dls_scratch *scratch)
{
    if (!__builtin_cpu_supports("bmi2"))
        return true;
    scan *scan = dls_scratch_take(scratch, sizeof *scan);
    uint8_t *segment = dls_scratch_take(scratch, info->src->bytes_in_buffer + OVERRUN);
    if (!scan || !segment)
        return false;
    int64_t unit_width =
        DCTSIZE * (info->comps_in_scan > 1 ? info->max_h_samp_factor : 1) / info->scale_denom;
    *scan = (__typeof__(*scan)){
        .segment = segment,
        .file = info->src->next_input_byte,
        .file_end = info->src->next_input_byte + info->src->bytes_in_buffer,
        .units_left = info->restart_interval,
        .first_column = columns.start / unit_width,
        .end_column = (dls_span_end(columns) + unit_width - 1) / unit_width,
    };
    dls_huffman *dc[NUM_HUFF_TBLS] = {0}, *ac[NUM_HUFF_TBLS] = {0};
    for (int i = 0; i < info->blocks_in_MCU; i++) {
        int component = info->MCU_membership[i];
        int d = info->cur_comp_info[component]->dc_tbl_no;
        int a = info->cur_comp_info[component]->ac_tbl_no;
        scan->blocks[i].dc = table_for(info->dc_huff_tbl_ptrs[d], true, scratch, &dc[d]);
        scan->blocks[i].ac = table_for(info->ac_huff_tbl_ptrs[a], false, scratch, &ac[a]);
        scan->blocks[i].last_dc = &scan->last_dc[component];
        if (!dc[d] || !ac[a])
            return false;
    }
    load_segment(scan);
    info->client_data = scan;
    info->entropy->decode_mcu = decode_mcu;
    return true;
}
#else
bool dls_scan_take_over(j_decompress_ptr info, dls_span columns, dls_scratch *scratch)
{
    (void)info, (void)columns, (void)scratch;
    return true;
}
#endif
