/* Lookup tables for the Huffman codes of a baseline JPEG. A symbol is a code, which tells how many
 * zeros to pass and how many bits follow, and then those bits, which give one coefficient. */
#ifndef DLS_HUFFMAN_H
#define DLS_HUFFMAN_H

#include <stdbool.h>
#include <stdint.h>

enum {
    /* How many of the next bits index each table. */
    DLS_HUFFMAN_DC_BITS = 9,
    DLS_HUFFMAN_AC_BITS = 11,
    DLS_HUFFMAN_LEAP_BITS = 11,
    DLS_HUFFMAN_LONGEST_ENTRY = 22, /* bits */
    DLS_HUFFMAN_LONGEST_CODE = 16,
    /* Advances that take any position out of its block. */
    DLS_HUFFMAN_END_OF_BLOCK = 128,
    DLS_HUFFMAN_NOT_IN_TABLE = 255,
};

/* One symbol. Its `length` bits, read as a number, plus `bias` are the coefficient modulo 2^16. */
typedef struct {
    uint8_t length;
    uint8_t advance; /* the zeros, plus one */
    uint16_t bias;
} dls_huffman_symbol;

/* The sums for as many symbols as have their code within the index. */
typedef struct {
    uint8_t length, advance;
} dls_huffman_leap;

typedef struct {
    /* For each length: its first code, one past its last, and the meaning of the first. */
    struct {
        uint32_t first, end;
        const uint8_t *meanings;
    } codes[DLS_HUFFMAN_LONGEST_CODE + 1];
    bool is_dc;
    dls_huffman_symbol symbols[1 << DLS_HUFFMAN_AC_BITS];
    /* The table for n bits starts at 1 << n; the smaller ones only serve to build the largest. */
    dls_huffman_leap leaps[2 << DLS_HUFFMAN_LEAP_BITS];
} dls_huffman;

/* `counts`, of the codes of each length from 1 on, and `meanings` are a table that libjpeg has
 * accepted. `meanings` must outlive the result. */
void dls_huffman_build(const uint8_t *counts, const uint8_t *meanings, bool is_dc,
                       dls_huffman *huffman);

/* The symbol at the top of `bits`, the slow way; DLS_HUFFMAN_NOT_IN_TABLE for an unused code. */
dls_huffman_symbol dls_huffman_search(const dls_huffman *huffman, uint64_t bits);

#endif
