/* xxHash picks its vectors when it is compiled, so the AVX2 build of it needs a file of its own.
 * Compilers without this pragma build the portable code again, which gives the same values. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("avx2")
#endif

#include "format/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t dls_checksum_page_avx2(const uint8_t *page, uint64_t number)
{
    return XXH3_64bits_withSeed(page, DLS_PAGE, number);
}
