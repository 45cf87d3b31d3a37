#include "format/checksum.h"

#include <stddef.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t dls_checksum_page(const uint8_t *page, uint64_t number)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return dls_checksum_page_avx2(page, number);
#endif
    return XXH3_64bits_withSeed(page, DLS_PAGE, number);
}

uint64_t dls_checksum_header(const dls_header *header)
{
    return XXH3_64bits(header, offsetof(dls_header, checksum));
}

void dls_checksum_chain(uint8_t digest[16], uint64_t page_checksum)
{
    uint64_t link[3] = {0, 0, page_checksum};
    memcpy(link, digest, 16);
    XXH128_hash_t next = XXH3_128bits(link, sizeof link);
    memcpy(digest, &next.low64, 8);
    memcpy(digest + 8, &next.high64, 8);
}
