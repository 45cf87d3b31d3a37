/* | header | buckets of entries | a hash for each slot | the slots, a page each |
 *
 * The `head` counts all pages that were ever put, and a page's *position* is that count at its
 * time. An entry gives the position of a run of pages within one group, and lies in the bucket
 * that the group hashes to. Nothing is ever removed: an entry lapses as the head moves on. */
#include "remote/ring.h"

#include <fcntl.h>
#include <string.h>

#include "base/random.h"
#include "base/sys.h"
#include "format/checksum.h"

enum {
    GROUP = 32,
    BUCKET = 128,
    SLOTS_A_BUCKET = 64,
    POSITION_BITS = 52,
    PAGES_AT_ONCE = 256,
    LOCK_TRIES = 200,
    MOST_DAMAGED = 64,
};

typedef struct {
    uint64_t slots, seal, head;
} header;

typedef struct {
    uint64_t tag;
    uint64_t position : POSITION_BITS, first : 6, count : 6;
} entry;

/* A sixty-fourth is for the entries, the hashes and the file system's own blocks. */
static uint64_t slots_in(uint64_t size)
{
    return (size - size / 64) / DLS_PAGE - 4;
}

static uint64_t seal_of(uint64_t slots)
{
    return dls_random_mix(0x31676E6972736C64, slots);
}

static uint64_t bucket_at(const dls_ring *ring, uint64_t number)
{
    return ring->start + DLS_PAGE + number * BUCKET * sizeof(entry);
}

static uint64_t hash_at(const dls_ring *ring, uint64_t slots, uint64_t slot)
{
    return bucket_at(ring, slots / SLOTS_A_BUCKET) + slot * sizeof(uint64_t);
}

static uint64_t slot_at(const dls_ring *ring, uint64_t slots, uint64_t slot)
{
    return dls_round_up(hash_at(ring, slots, slots), DLS_PAGE) + slot * DLS_PAGE;
}

static uint64_t hash_of(const uint8_t *page, uint64_t object, uint64_t number)
{
    return dls_checksum_page(page, 0) ^ dls_random_mix(object, number);
}

/* What cannot be read counts as zeros. */
static void read_at(const dls_ring *ring, uint64_t offset, uint64_t size, void *out)
{
    ssize_t got = DLS_SYS(pread, ring->fd, out, size, (off_t)offset);
    got = got < 0 ? 0 : got;
    memset((uint8_t *)out + got, 0, size - (uint64_t)got);
}

static bool write_at(const dls_ring *ring, uint64_t offset, uint64_t size, const void *data)
{
    if (dls_write_at(ring->fd, "the cache", offset, data, size))
        return true;
    errno = dls_error_last()->number;
    return false;
}

/* False only if another process holds it: some file systems have no locks. */
static bool set_lock(const dls_ring *ring, short type, uint64_t start, uint64_t size)
{
    struct flock range = {type, SEEK_SET, (off_t)start, (off_t)size, 0};
    return DLS_SYS(fcntl, ring->fd, F_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* A stopped process must not stop the others, or delay them at every put. A race costs only some
 * pages. */
static void lock_header(dls_ring *ring)
{
    bool is_locked = set_lock(ring, F_WRLCK, 0, 1);
    for (int i = 0; i < LOCK_TRIES && !is_locked && !ring->is_locked_out; i++) {
        usleep(i < LOCK_TRIES / 2 ? 20 : 500);
        is_locked = set_lock(ring, F_WRLCK, 0, 1);
    }
    ring->is_locked_out = !is_locked;
}

static bool unlock_header(const dls_ring *ring, bool result)
{
    int number = errno;
    set_lock(ring, F_UNLCK, 0, 1);
    errno = number;
    return result;
}

static bool read_header(dls_ring *ring, header *found)
{
    read_at(ring, ring->start, sizeof *found, found);
    if (found->seal != seal_of(found->slots) || found->slots < SLOTS_A_BUCKET ||
        found->head >> (POSITION_BITS - 1))
        return false;
    ring->slots = found->slots;
    return true;
}

static bool empty(dls_ring *ring, uint64_t slots, header *fresh)
{
    *fresh = (header){slots, seal_of(slots), 0};
    ring->slots = slots;
    return DLS_SYS(ftruncate, ring->fd, (off_t)ring->start) == 0 &&
           write_at(ring, ring->start, sizeof *fresh, fresh);
}

bool dls_ring_prepare(dls_ring *ring, uint64_t size, bool keeps_size)
{
    header found;
    uint64_t slots = slots_in(dls_max(size, DLS_SMALLEST_RING));
    lock_header(ring);
    bool fits = read_header(ring, &found) && (keeps_size || found.slots == slots);
    return unlock_header(ring, fits || empty(ring, slots, &found));
}

/* Whether `more` pages can be put before the entry's are overwritten. */
static bool lasts(entry run, header now, uint64_t more)
{
    return run.count && run.position < now.head && now.head + more <= run.position + now.slots;
}

/* Returns where the bucket lies. */
static uint64_t read_bucket(const dls_ring *ring, uint64_t slots, uint64_t tag, entry *bucket)
{
    uint64_t offset = bucket_at(ring, dls_random_below(tag, slots / SLOTS_A_BUCKET));
    read_at(ring, offset, BUCKET * sizeof *bucket, bucket);
    return offset;
}

static uint64_t tag_of(uint64_t object, uint64_t page)
{
    return dls_random_mix(~object, page / GROUP);
}

/* Two processes rarely take the same place, since each looks from another. */
static bool add_entry(const dls_ring *ring, header now, entry added)
{
    entry bucket[BUCKET];
    uint64_t offset = read_bucket(ring, now.slots, added.tag, bucket);
    uint64_t start = dls_random_mix(added.tag, added.position), chosen = start % BUCKET;
    for (uint64_t i = 1; i < BUCKET && lasts(bucket[chosen], now, 0); i++) {
        uint64_t at = (start + i) % BUCKET;
        if (!lasts(bucket[at], now, 0) || bucket[at].position < bucket[chosen].position)
            chosen = at;
    }
    return write_at(ring, offset + chosen * sizeof added, sizeof added, &added);
}

/* Takes up to *count slots that lie together. `now` becomes the header after that. */
static bool reserve(dls_ring *ring, uint64_t *count, header *now)
{
    lock_header(ring);
    if (!read_header(ring, now) && !empty(ring, ring->slots, now))
        return unlock_header(ring, false);
    /* Damaged pages seem to be there, so that each would be fetched alone when it is due. */
    if (ring->damaged > MOST_DAMAGED) {
        now->head += now->slots;
        ring->damaged = 0;
    }
    *count = dls_min(*count, now->slots - now->head % now->slots);
    now->head += *count;
    return unlock_header(ring, write_at(ring, ring->start, sizeof *now, now));
}

/* Another process may have shrunk the ring while this one wrote at its old places. */
static void keep_to_size(dls_ring *ring, uint64_t old_slots)
{
    header now;
    if (read_header(ring, &now) && now.slots < old_slots)
        (void)!DLS_SYS(ftruncate, ring->fd, (off_t)slot_at(ring, now.slots, now.slots));
}

bool dls_ring_put(dls_ring *ring, dls_pages pages, const uint8_t *data)
{
    for (uint64_t count; pages.count > 0; pages.first += count, pages.count -= count) {
        header now;
        uint64_t hashes[PAGES_AT_ONCE];
        count = dls_min(pages.count, PAGES_AT_ONCE);
        if (!reserve(ring, &count, &now))
            return false;
        for (uint64_t i = 0; i < count; i++)
            hashes[i] = hash_of(data + i * DLS_PAGE, pages.object, pages.first + i);
        uint64_t position = now.head - count, slot = position % now.slots;
        if (!write_at(ring, slot_at(ring, now.slots, slot), count * DLS_PAGE, data) ||
            !write_at(ring, hash_at(ring, now.slots, slot), count * sizeof *hashes, hashes))
            return false;
        for (uint64_t done = 0, run; done < count; done += run) {
            uint64_t page = pages.first + done;
            run = dls_min(count - done, GROUP - page % GROUP);
            entry added = {tag_of(pages.object, page), position + done, page % GROUP, run};
            if (!add_entry(ring, now, added))
                return false;
        }
        keep_to_size(ring, now.slots);
        data += count * DLS_PAGE;
    }
    return true;
}

/* For each page of the group that holds `page`: its newest position plus one, or 0. */
static void locate(const dls_ring *ring, header now, uint64_t object, uint64_t page,
                   uint64_t *places)
{
    entry bucket[BUCKET];
    uint64_t tag = tag_of(object, page);
    read_bucket(ring, now.slots, tag, bucket);
    memset(places, 0, GROUP * sizeof *places);
    for (const entry *run = bucket; run < bucket + BUCKET; run++)
        if (run->tag == tag && run->position < now.head)
            for (uint64_t i = 0; i < run->count && run->first + i < GROUP; i++)
                places[run->first + i] = dls_max(places[run->first + i], run->position + i + 1);
}

void dls_ring_find(dls_ring *ring, dls_pages pages, uint64_t more, bool *is_there)
{
    header now;
    uint64_t places[GROUP];
    if (!read_header(ring, &now))
        return;
    for (uint64_t i = 0, page = pages.first; i < pages.count; i++, page++) {
        if (i == 0 || page % GROUP == 0)
            locate(ring, now, pages.object, page, places);
        uint64_t place = places[page % GROUP];
        is_there[i] |= place && lasts((entry){0, place - 1, 0, 1}, now, more / DLS_PAGE);
    }
}

/* Reads pages that lie together, and returns how many are sound before one is not. */
static uint64_t get_run(const dls_ring *ring, uint64_t slots, uint64_t slot, dls_pages pages,
                        uint8_t *out)
{
    uint64_t hashes[GROUP], sound = 0;
    read_at(ring, slot_at(ring, slots, slot), pages.count * DLS_PAGE, out);
    read_at(ring, hash_at(ring, slots, slot), pages.count * sizeof *hashes, hashes);
    while (sound < pages.count &&
           hashes[sound] == hash_of(out + sound * DLS_PAGE, pages.object, pages.first + sound))
        sound++;
    return sound;
}

uint64_t dls_ring_get(dls_ring *ring, dls_pages pages, uint8_t *out)
{
    /* The hashes show what has been overwritten, so a hit needs no look at the header. */
    header now = {ring->slots, .head = UINT64_MAX};
    uint64_t places[GROUP], done = 0;
    while (done < pages.count) {
        uint64_t page = pages.first + done, at = page % GROUP, run = 1;
        if (done == 0 || at == 0)
            locate(ring, now, pages.object, page, places);
        if (!places[at])
            break;
        uint64_t slot = (places[at] - 1) % now.slots;
        while (done + run < pages.count && at + run < GROUP && slot + run < now.slots &&
               places[at + run] == places[at] + run)
            run++;
        uint64_t sound = get_run(ring, now.slots, slot, (dls_pages){pages.object, page, run},
                                 out + done * DLS_PAGE);
        done += sound;
        if (sound < run) {
            entry failed = {0, places[at + sound] - 1, 0, 1};
            ring->damaged += read_header(ring, &now) && lasts(failed, now, 0);
            break;
        }
    }
    return done;
}

/* Locks need no bytes behind them, so each object has a stretch of offsets to itself. */
static uint64_t claim_at(dls_pages pages)
{
    return 1 + (pages.object >> 2) + pages.first;
}

bool dls_ring_claim(const dls_ring *ring, dls_pages pages)
{
    return set_lock(ring, F_WRLCK, claim_at(pages), pages.count);
}

void dls_ring_unclaim(const dls_ring *ring, dls_pages pages)
{
    set_lock(ring, F_UNLCK, claim_at(pages), pages.count);
}
