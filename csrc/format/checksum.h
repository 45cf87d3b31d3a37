/* XXH3, with the widest vectors that this processor has. */
#ifndef DLS_CHECKSUM_H
#define DLS_CHECKSUM_H

#include "format/format.h"

/* Seeded with the page's number, so that a page in the wrong place fails too. */
uint64_t dls_checksum_page(const uint8_t *page, uint64_t number);
uint64_t dls_checksum_header(const dls_header *header);

/* Folds the next page's checksum into a store's digest, which starts as zeros. */
void dls_checksum_chain(uint8_t digest[16], uint64_t page_checksum);

/* For checksum.c only. */
uint64_t dls_checksum_page_avx2(const uint8_t *page, uint64_t number);

#endif
