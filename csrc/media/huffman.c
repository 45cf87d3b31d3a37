#include "media/huffman.h"

#include <string.h>

enum {
    MOST_LEAP_ADVANCE = 63
}; /* so that no position plus a leap looks like the end of a block */

static const dls_huffman_symbol NO_SYMBOL = {.advance = DLS_HUFFMAN_NOT_IN_TABLE};

/* Visits the codes of up to `longest` bits in the order in which they fill a table. */
#define FOR_CODES(huffman, longest, length, code)                                                  \
    for (int length = 1; (length) <= (longest); (length)++)                                        \
        for (uint32_t code = (huffman)->codes[length].first;                                       \
             (code) < (huffman)->codes[length].end; (code)++)

/* The bits after a code stand for a negative number if the first of them is 0. */
static dls_huffman_symbol symbol_of(const dls_huffman *huffman, int length, uint32_t code,
                                    bool negative)
{
    int meaning = huffman->codes[length].meanings[code - huffman->codes[length].first];
    int size = meaning & 15, zeros = meaning >> 4;
    bool ends_block = !huffman->is_dc && size == 0 && zeros != 15;
    return (dls_huffman_symbol){length + size, ends_block ? DLS_HUFFMAN_END_OF_BLOCK : zeros + 1,
                                negative * (1 - (1U << size)) - (code << size)};
}

dls_huffman_symbol dls_huffman_search(const dls_huffman *huffman, uint64_t bits)
{
    /* Longer codes are larger numbers, and most of the rare ones are as long as can be. */
    int length = DLS_HUFFMAN_LONGEST_CODE;
    while (bits >> (64 - length) < huffman->codes[length].first)
        length--;
    uint32_t code = bits >> (64 - length);
    if (code >= huffman->codes[length].end)
        return NO_SYMBOL;
    return symbol_of(huffman, length, code, !(bits >> (63 - length) & 1));
}

static void build_symbols(dls_huffman *huffman, int bits)
{
    dls_huffman_symbol *next = huffman->symbols;
    FOR_CODES(huffman, bits - 1, length, code)
    {
        for (int sign = 0; sign < 2; sign++) {
            dls_huffman_symbol symbol = symbol_of(huffman, length, code, sign == 0);
            if (symbol.length > DLS_HUFFMAN_LONGEST_ENTRY)
                symbol = NO_SYMBOL;
            for (int i = 1 << (bits - 1 - length); i > 0; i--)
                memcpy(next++, &symbol, sizeof symbol);
        }
    }
    while (next < huffman->symbols + (1 << bits))
        *next++ = NO_SYMBOL;
}

static void extend_leaps(dls_huffman_leap first, const dls_huffman_leap *restrict rest, int count,
                         dls_huffman_leap *restrict out)
{
    for (int i = 0; i < count; i++) {
        uint8_t advance = rest[i].advance % DLS_HUFFMAN_END_OF_BLOCK + first.advance;
        uint8_t keep = advance <= MOST_LEAP_ADVANCE ? 0xFF : 0;
        out[i].length = first.length + (rest[i].length & keep);
        out[i].advance = first.advance + (rest[i].advance & keep);
    }
}

/* A leap is a first symbol, and then the leap that the rest of the index makes. */
static void build_leaps(dls_huffman *huffman, int bits)
{
    dls_huffman_leap none = {0, bits == DLS_HUFFMAN_LEAP_BITS ? DLS_HUFFMAN_NOT_IN_TABLE : 0};
    dls_huffman_leap *next = huffman->leaps + (1 << bits);
    FOR_CODES(huffman, bits, length, code)
    {
        dls_huffman_symbol symbol = symbol_of(huffman, length, code, false);
        dls_huffman_leap first = {symbol.length, symbol.advance};
        int count = 1 << (bits - length), done = 1;
        if (symbol.length - length > DLS_HUFFMAN_LONGEST_ENTRY - DLS_HUFFMAN_LEAP_BITS) {
            *next = none;
        } else if (symbol.length >= bits || symbol.advance == DLS_HUFFMAN_END_OF_BLOCK) {
            *next = first;
        } else {
            done = 1 << (bits - symbol.length);
            extend_leaps(first, huffman->leaps + done, done, next);
        }
        for (; done < count; done *= 2) /* the coefficient's own bits make no difference */
            memcpy(next + done, next, done * sizeof *next);
        next += count;
    }
    while (next < huffman->leaps + (2 << bits))
        *next++ = none;
}

void dls_huffman_build(const uint8_t *counts, const uint8_t *meanings, bool is_dc,
                       dls_huffman *huffman)
{
    huffman->is_dc = is_dc;
    uint32_t code = 0;
    for (int length = 1; length <= DLS_HUFFMAN_LONGEST_CODE; length++, code *= 2) {
        huffman->codes[length].first = code;
        huffman->codes[length].end = code += counts[length - 1];
        huffman->codes[length].meanings = meanings;
        meanings += counts[length - 1];
    }
    build_symbols(huffman, is_dc ? DLS_HUFFMAN_DC_BITS : DLS_HUFFMAN_AC_BITS);
    for (int bits = 1; !is_dc && bits <= DLS_HUFFMAN_LEAP_BITS; bits++)
        build_leaps(huffman, bits);
}
