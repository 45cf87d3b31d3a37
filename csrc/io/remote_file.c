#include "io/remote_file.h"

#include "base/random.h"
#include "io/ranges.h"

enum {
    PAGES_AT_ONCE = 256,
    REMEMBERED_PAGES = 2048,
    LARGEST_SPAN = 32 << 20,
    /* Bytes that nobody wants are worth fetching only where they are few beside the records. */
    GAP_AMONG_RECORDS = 8 << 10,
    GAP_AMONG_TABLES = 64 << 10,
};

bool dls_remote_open(const dls_remote_store *store, dls_file *file, dls_header *header)
{
    dls_remote_object *object = store->object;
    *file = (dls_file){.fd = -1, .path = dls_strdup(object->name), .object = object};
    dls_session_retain(object->session);
    dls_buffer_put(&file->opening, store->opening.data, store->opening.size);
    uint64_t tail = dls_min(store->header.size, sizeof header->checksum);
    uint64_t rest = store->header.size - tail;
    if (rest > offsetof(dls_header, checksum))
        return dls_fail_malformed("a header is too long");
    memcpy(header, store->header.data, rest);
    memcpy(&header->checksum, store->header.data + rest, tail);
    if (object->size == UINT64_MAX)
        object->size = header->file_size;
    file->size = object->size;
    object->header_checksum = header->checksum;
    object->id = dls_random_mix(header->checksum, store->salt) | 1;
    return file->path && !file->opening.failed;
}

void dls_remote_begin(dls_file *file, const dls_extent *sections)
{
    file->opening_offset = sections[DLS_LAYOUTS].offset;
    file->object->tables_start = DLS_PAGE + sections[DLS_RECORDS].size;
}

static dls_cache *cache_of(const dls_file *file)
{
    return file->object->session->cache;
}

static void add_piece(const dls_file *file, uint64_t offset, uint64_t size, dls_buffer *pieces)
{
    dls_piece *last =
        pieces->size ? &DLS_ITEMS(dls_piece, pieces)[DLS_COUNT(dls_piece, pieces) - 1] : NULL;
    uint64_t end = last ? last->offset + last->size : 0;
    uint64_t gap = end >= file->object->tables_start ? GAP_AMONG_TABLES : GAP_AMONG_RECORDS;
    if (last && last->object == file->object && !last->out && offset - end <= gap)
        last->size = offset + size - last->offset;
    else
        dls_buffer_put(pieces, &(dls_piece){file->object, offset, size, NULL, DLS_THROUGH_CACHE},
                       sizeof(dls_piece));
}

uint64_t dls_remote_plan(const dls_file *file, uint64_t start, uint64_t end, dls_buffer *pieces)
{
    uint64_t end_page = dls_round_up(dls_min(end, file->size), DLS_PAGE) / DLS_PAGE, missing = 0;
    for (uint64_t first = start / DLS_PAGE; first < end_page; first += PAGES_AT_ONCE) {
        bool is_there[PAGES_AT_ONCE];
        dls_pages pages = {file->object->id, first, dls_min(end_page - first, PAGES_AT_ONCE)};
        dls_cache_find(cache_of(file), pages, dls_purpose_now()->keep, is_there);
        for (uint64_t i = 0; i < pages.count; i++) {
            missing += is_there[i] ? 0 : DLS_PAGE;
            if (!is_there[i] && pieces)
                add_piece(file, (first + i) * DLS_PAGE, DLS_PAGE, pieces);
        }
    }
    return missing;
}

/* Pages of the index and of checksums, and the last of a record, are read again and again. A slot
 * that is busy is passed over, so one that was so at a fork does the child no harm. */
static struct remembered {
    atomic_bool is_busy;
    uint64_t object, number;
    uint8_t page[DLS_PAGE];
} remembered[REMEMBERED_PAGES];

static struct remembered *take_slot(const dls_file *file, uint64_t number)
{
    struct remembered *slot =
        &remembered[dls_random_mix(file->object->id, number) % REMEMBERED_PAGES];
    return atomic_exchange_explicit(&slot->is_busy, true, memory_order_acquire) ? NULL : slot;
}

static bool recall(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    uint64_t number = offset / DLS_PAGE;
    struct remembered *slot = offset % DLS_PAGE + size <= DLS_PAGE ? take_slot(file, number) : NULL;
    if (!slot)
        return false;
    bool is_there = slot->object == file->object->id && slot->number == number;
    if (is_there)
        memcpy(out, slot->page + offset % DLS_PAGE, size);
    atomic_store_explicit(&slot->is_busy, false, memory_order_release);
    return is_there;
}

static void remember(const dls_file *file, uint64_t number, const uint8_t *page)
{
    struct remembered *slot = take_slot(file, number);
    if (!slot)
        return;
    slot->object = file->object->id;
    slot->number = number;
    memcpy(slot->page, page, DLS_PAGE);
    atomic_store_explicit(&slot->is_busy, false, memory_order_release);
}

/* Copies whole pages from the cache, and lists the rest. */
static void want(const dls_file *file, dls_extent pages, dls_route route, uint8_t *out,
                 dls_buffer *pieces)
{
    dls_pages numbers = {file->object->id, pages.offset / DLS_PAGE, pages.size / DLS_PAGE};
    uint64_t found =
        route == DLS_THROUGH_CACHE ? dls_cache_get(cache_of(file), numbers, out) * DLS_PAGE : 0;
    dls_piece rest = {file->object, pages.offset + found, pages.size - found, out + found, route};
    if (rest.size)
        dls_buffer_put(pieces, &rest, sizeof rest);
}

static dls_extent pages_around(dls_extent bytes)
{
    uint64_t start = bytes.offset & -(uint64_t)DLS_PAGE;
    return (dls_extent){start, dls_round_up(bytes.offset + bytes.size, DLS_PAGE) - start};
}

/* A table that has been read up to here will be read on: as far again, within one transfer. */
static uint64_t scanned_before(const dls_file *file, uint64_t offset)
{
    bool is_there[PAGES_AT_ONCE];
    uint64_t page = offset / DLS_PAGE, start = file->object->tables_start / DLS_PAGE + 1, run = 0;
    uint64_t count = dls_min(page - dls_min(start, page), PAGES_AT_ONCE);
    if (count)
        dls_cache_find(cache_of(file), (dls_pages){file->object->id, page - count, count}, 0,
                       is_there);
    while (run < count && is_there[count - 1 - run])
        run++;
    return run * DLS_PAGE;
}

/* Should it have to wait, it has the bytes up to `end` fetched too. */
static bool read_pages(const dls_file *file, dls_extent pages, uint64_t end, dls_route route,
                       uint8_t *out, uint32_t *sums)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer pieces = {0};
    dls_extent checksums = dls_file_checksums_of(file, pages), around = pages_around(checksums);
    bool has_sums =
        route == DLS_THROUGH_CACHE && recall(file, checksums.offset, checksums.size, sums);
    DLS_SCOPED uint8_t *sum_pages = has_sums ? NULL : dls_alloc(around.size);
    if (!has_sums && !sum_pages)
        return false;
    want(file, pages, route, out, &pieces);
    bool misses = pieces.size > 0;
    if (!has_sums)
        want(file, around, route, sum_pages, &pieces);
    dls_counts *counts = file->object->session->counts;
    dls_purpose *purpose = dls_purpose_now();
    if (pieces.size && purpose->lacking) {
        dls_ranges_add(purpose->lacking, file, (dls_extent){pages.offset, end - pages.offset});
        return dls_purpose_put_off(purpose);
    }
    if (!purpose->is_hint)
        (*(pieces.size ? &counts->misses : &counts->hits))++;
    if (misses && route == DLS_THROUGH_CACHE) {
        uint64_t next = pages.offset + pages.size;
        uint64_t room = dls_min(dls_session_room(file->object->session) / 4, LARGEST_SPAN);
        end = dls_max(end, dls_min(next + scanned_before(file, pages.offset), file->checksums));
        dls_remote_plan(file, next, dls_min(end, next + room), &pieces);
    }
    if (pieces.failed || !dls_fetch(DLS_ITEMS(dls_piece, &pieces), DLS_COUNT(dls_piece, &pieces)))
        return false;
    if (!has_sums) {
        memcpy(sums, sum_pages + checksums.offset % DLS_PAGE, checksums.size);
        remember(file, around.offset / DLS_PAGE, sum_pages);
    }
    return true;
}

bool dls_remote_read_afresh(const dls_file *file, uint64_t first, uint64_t count, uint8_t *pages,
                            uint32_t *sums)
{
    return read_pages(file, (dls_extent){first * DLS_PAGE, count * DLS_PAGE}, 0, DLS_INTO_CACHE,
                      pages, sums);
}

static bool are_sound(dls_extent pages, const uint8_t *bytes, const uint32_t *sums)
{
    for (uint64_t i = 0; i < pages.size / DLS_PAGE; i++)
        if (!dls_page_check(bytes + i * DLS_PAGE, pages.offset / DLS_PAGE + i, &sums[i]))
            return false;
    return true;
}

/* What was damaged on its way must not stay so in the cache, hence the second try. */
static bool read_checked(const dls_file *file, dls_extent pages, uint64_t end, uint8_t *out)
{
    uint32_t sums[PAGES_AT_ONCE];
    if (!read_pages(file, pages, end, DLS_THROUGH_CACHE, out, sums))
        return false;
    if (!are_sound(pages, out, sums)) {
        if (dls_purpose_now()->lacking)
            return dls_purpose_put_off(dls_purpose_now());
        if (!read_pages(file, pages, 0, DLS_INTO_CACHE, out, sums))
            return false;
        if (!are_sound(pages, out, sums))
            return !file->verifies;
    }
    if (pages.size == DLS_PAGE)
        remember(file, pages.offset / DLS_PAGE, out);
    return true;
}

bool dls_remote_read(const dls_file *file, uint64_t offset, uint64_t size, void *out)
{
    uint64_t within = offset - file->opening_offset, end = offset + size;
    if (within < file->opening.size && size <= file->opening.size - within) {
        memcpy(out, file->opening.data + within, size);
        return true;
    }
    if (recall(file, offset, size, out)) {
        if (!dls_purpose_now()->is_hint)
            file->object->session->counts->hits++;
        return true;
    }
    uint64_t most = (uint64_t)PAGES_AT_ONCE * DLS_PAGE;
    DLS_SCOPED uint8_t *bytes =
        dls_alloc(dls_min(pages_around((dls_extent){offset, size}).size, most));
    while (bytes && offset < end) {
        dls_extent pages = pages_around((dls_extent){offset, end - offset});
        pages.size = dls_min(pages.size, most);
        if (!read_checked(file, pages, end, bytes))
            return false;
        uint64_t piece = dls_min(end, pages.offset + pages.size) - offset;
        out = mempcpy(out, bytes + offset % DLS_PAGE, piece);
        offset += piece;
    }
    return bytes != NULL;
}
