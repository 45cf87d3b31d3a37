/* Pages of any objects in one file of a fixed size, where the newest overwrite the oldest.
 *
 * Any processes may share the file, and may die at any moment. Each page has a hash of its bytes,
 * its object and its number, so whatever the file holds, a read gives the right page or none. It is
 * never mapped, since a full disk or a truncation would then be a SIGBUS. */
#ifndef DLS_RING_H
#define DLS_RING_H

#include <stdatomic.h>

#include "base/error.h"
#include "format/format.h"

enum {
    DLS_SMALLEST_RING = 1 << 20
};

/* Set `fd` and `start`, and zero the rest. */
typedef struct {
    int fd;
    uint64_t start;         /* of the ring in the file */
    _Atomic uint64_t slots; /* as last seen; another process may resize it */
    _Atomic uint32_t damaged;
    atomic_bool is_locked_out;
} dls_ring;

/* Consecutive pages of one object. */
typedef struct {
    uint64_t object, first, count;
} dls_pages;

/* Empties the ring and gives it this size, unless it has it or `keeps_size` and it has any. On
 * failure errno says why. */
bool dls_ring_prepare(dls_ring *ring, uint64_t size, bool keeps_size) DLS_CHECKED;

/* The bytes of pages that it has room for. */
static inline uint64_t dls_ring_capacity(const dls_ring *ring)
{
    return ring->slots * DLS_PAGE;
}

/* One thread of a process at a time. On failure errno says why. */
bool dls_ring_put(dls_ring *ring, dls_pages pages, const uint8_t *data) DLS_CHECKED;

/* Copies pages up to the first that is missing, and returns their number. */
uint64_t dls_ring_get(dls_ring *ring, dls_pages pages, uint8_t *out);

/* Sets the flags of the pages that seem to be there, and will be after `more` bytes are put. */
void dls_ring_find(dls_ring *ring, dls_pages pages, uint64_t more, bool *is_there);

/* Tells other processes that this one is fetching the pages. False if another has said so first.
 * A claim ends with its process. */
bool dls_ring_claim(const dls_ring *ring, dls_pages pages);
void dls_ring_unclaim(const dls_ring *ring, dls_pages pages);

#endif
