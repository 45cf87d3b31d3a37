#include "io/ranges.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/remote_file.h"
#include "io/touch.h"

enum {
    PAGES_A_PROBE = 1024,
    /* Reading this much more costs a device less than another request does. */
    GAP_WORTH_A_REQUEST = 32 << 10,
    FEWEST_TO_SWEEP = 64,
};

/* Whole pages, of the system's size for a local file. */
typedef struct {
    const dls_file *file;
    uint64_t start, end;
} range;

static range range_of(const dls_file *file, dls_extent bytes)
{
    uint64_t page = file->object ? DLS_PAGE : (uint64_t)getpagesize();
    return (range){file, bytes.offset & -page, dls_round_up(bytes.offset + bytes.size, page)};
}

static void add(dls_ranges *ranges, range next)
{
    /* Runs of neighbours are common, and merging them here keeps the list and its sort short.
     * Data and checksums alternate, hence the look at two. */
    uint64_t count = DLS_COUNT(range, &ranges->ranges);
    for (uint64_t back = 1; back <= dls_min(count, 2); back++) {
        range *recent = &DLS_ITEMS(range, &ranges->ranges)[count - back];
        if (recent->file == next.file && recent->start <= next.start && next.start <= recent->end) {
            recent->end = dls_max(recent->end, next.end);
            return;
        }
    }
    dls_buffer_put(&ranges->ranges, &next, sizeof next);
}

void dls_ranges_add(dls_ranges *ranges, const dls_file *file, dls_extent bytes)
{
    if (bytes.size == 0 || file->system.filling == DLS_FILL_NOTHING)
        return;
    if (file->object || (file->verifies && !dls_file_is_checked(file, bytes.offset, bytes.size)))
        add(ranges, range_of(file, dls_file_checksums_of(file, bytes)));
    add(ranges, range_of(file, bytes));
}

void dls_ranges_free(dls_ranges *ranges)
{
    dls_buffer_free(&ranges->ranges);
}

typedef enum {
    MISSING,
    CACHED,
    UNKNOWN
} presence;

static presence probe_byte(int fd, uint64_t offset)
{
    char byte;
    struct iovec into = {&byte, 1};
    ssize_t count = DLS_SYS(preadv2, fd, &into, 1, (off_t)offset, RWF_NOWAIT);
    if (count > 0)
        return CACHED;
    /* Linux 5.9 and 5.10 may answer 0 in place of EAGAIN. */
    return count == 0 || errno == EAGAIN ? MISSING : UNKNOWN;
}

bool dls_path_is_cached(const char *path)
{
    DLS_CLEANUP(dls_close) int fd = dls_open(path, O_RDONLY | O_NONBLOCK);
    return dls_io_is_regular(fd) && probe_byte(fd, 0) == CACHED;
}

dls_file_system dls_path_system(const char *path)
{
    DLS_CLEANUP(dls_close) int fd = dls_open(path, O_RDONLY | O_NONBLOCK);
    dls_file_system system;
    return dls_io_is_regular(fd) && dls_file_system_of(fd, &system) ? system : (dls_file_system){0};
}

dls_read dls_read_of(const dls_file *file, uint64_t offset, uint64_t size)
{
    /* The last byte of an advised read must lie in the file. */
    size = dls_min(size, file->size - dls_min(offset, file->size));
    return (dls_read){file->fd, file->path, offset, size, file->system};
}

static void plan_read(const dls_file *file, dls_extent bytes, dls_buffer *reads)
{
    dls_read read = dls_read_of(file, bytes.offset, bytes.size);
    dls_buffer_put(reads, &read, sizeof read);
}

/* Without mincore, three bytes stand for a piece. The first comes first, because a probe that
 * misses starts a read, and one there costs no seek. */
static bool piece_seems_cached(range piece)
{
    const dls_file *file = piece.file;
    uint64_t size = dls_min(piece.end, file->size) - piece.start;
    presence found = file->fd < 0 ? UNKNOWN : probe_byte(file->fd, piece.start);
    if (found == CACHED && size > (uint64_t)2 * DLS_PAGE)
        found = probe_byte(file->fd, piece.start + size / 2);
    if (found == CACHED && size > DLS_PAGE)
        found = probe_byte(file->fd, piece.start + size - 1);
    if (found != UNKNOWN)
        return found == CACHED;
    /* The kernel will not say. What has been read before is likely to be there still. */
    return piece.end <= file->checksums && dls_file_is_checked(file, piece.start, size);
}

/* Appends reads for the parts of a range that are not cached, and returns their size. Without
 * `reads` it stops at the first such part. */
static uint64_t plan_missing(range whole, dls_buffer *reads)
{
    const dls_file *file = whole.file;
    if (file->object)
        return dls_remote_plan(file, whole.start, whole.end, NULL);
    uint64_t page = (uint64_t)getpagesize(), missing = 0;
    uint64_t step = file->mincore_works ? page : DLS_IO_PIECE;
    unsigned char cached[PAGES_A_PROBE];
    dls_extent read = {0, 0};
    for (uint64_t at = whole.start, i = 0; at < whole.end; at += step, i++) {
        range piece = {file, at, dls_min(at + step, whole.end)};
        if (file->mincore_works && i % PAGES_A_PROBE == 0 &&
            DLS_SYS(mincore, (void *)(file->map + at),
                    dls_min(whole.end - at, PAGES_A_PROBE * page), cached) < 0)
            memset(cached, 0, sizeof cached);
        if (file->mincore_works ? cached[i % PAGES_A_PROBE] & 1 : piece_seems_cached(piece))
            continue;
        missing += piece.end - at;
        if (!reads)
            break;
        if (read.size && (read.offset + read.size != at || read.size >= DLS_IO_PIECE)) {
            plan_read(file, read, reads);
            read.size = 0;
        }
        read.offset = read.size ? read.offset : at;
        read.size += piece.end - at;
    }
    if (read.size)
        plan_read(file, read, reads);
    return missing;
}

bool dls_range_is_cached(const dls_file *file, dls_extent bytes)
{
    return file->system.filling == DLS_FILL_NOTHING ||
           plan_missing(range_of(file, bytes), NULL) == 0;
}

bool dls_ranges_are_cached(dls_ranges *ranges)
{
    uint64_t count = DLS_COUNT(range, &ranges->ranges);
    dls_buffer_clear(&ranges->ranges);
    for (uint64_t i = 0; i < count; i++)
        if (plan_missing(DLS_ITEMS(range, &ranges->ranges)[i], NULL) > 0)
            return false;
    return true;
}

static int in_disk_order(const void *left, const void *right)
{
    const range *a = left, *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

/* Sorts the list into disk order, and joins neighbours. */
static void merge(dls_ranges *ranges)
{
    range *all = DLS_ITEMS(range, &ranges->ranges);
    uint64_t count = DLS_COUNT(range, &ranges->ranges), kept = 0;
    if (count == 0)
        return;
    qsort(all, count, sizeof *all, in_disk_order);
    for (uint64_t i = 1; i < count; i++)
        if (all[i].file == all[kept].file && all[i].start <= all[kept].end)
            all[kept].end = dls_max(all[kept].end, all[i].end);
        else
            all[++kept] = all[i];
    ranges->ranges.size = (kept + 1) * sizeof *all;
}

/* Many ranges that leave only short gaps in their files become one for each file. That is at most
 * nine times the bytes, and those in the gaps are likely to be wanted next. */
static bool join_if_dense(dls_ranges *ranges)
{
    range *all = DLS_ITEMS(range, &ranges->ranges);
    uint64_t count = DLS_COUNT(range, &ranges->ranges), in_files = 0, wanted = 0, kept = 0;
    uint64_t room = UINT64_MAX;
    for (uint64_t i = 0; i < count; i++) {
        in_files += i == 0 || all[i].file != all[i - 1].file ? all[i].file->size : 0;
        wanted += all[i].end - all[i].start;
        if (all[i].file->object)
            room = dls_session_room(all[i].file->object->session);
    }
    if (count < FEWEST_TO_SWEEP || in_files > wanted + count * GAP_WORTH_A_REQUEST ||
        in_files > room)
        return false;
    for (uint64_t i = 1; i < count; i++)
        if (all[i].file == all[kept].file)
            all[kept].end = all[i].end;
        else
            all[++kept] = all[i];
    ranges->ranges.size = (kept + 1) * sizeof *all;
    return true;
}

static uint64_t plan_all(range whole, dls_buffer *reads)
{
    for (uint64_t at = whole.start; at < whole.end; at += DLS_IO_PIECE)
        plan_read(whole.file, (dls_extent){at, dls_min(whole.end - at, DLS_IO_PIECE)}, reads);
    return whole.end - whole.start;
}

static uint64_t plan_second_read(range whole, dls_buffer *reads)
{
    return whole.file->system.filling == DLS_FILL_BY_READING ? plan_all(whole, reads) : 0;
}

static uint64_t fetch_planned(const dls_ranges *ranges, uint64_t (*plan)(range, dls_buffer *),
                              const atomic_bool *cancelled)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer reads = {0};
    uint64_t size = 0;
    for (uint64_t i = 0; i < DLS_COUNT(range, &ranges->ranges); i++)
        size += plan(DLS_ITEMS(range, &ranges->ranges)[i], &reads);
    dls_io_fetch(DLS_ITEMS(dls_read, &reads), DLS_COUNT(dls_read, &reads), cancelled);
    return size;
}

static void touch_advised(const dls_ranges *ranges, const atomic_bool *cancelled)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer reads = {0};
    for (uint64_t i = 0; i < DLS_COUNT(range, &ranges->ranges); i++)
        if (DLS_ITEMS(range, &ranges->ranges)[i].file->system.filling == DLS_FILL_BY_ADVICE)
            plan_all(DLS_ITEMS(range, &ranges->ranges)[i], &reads);
    dls_touch_twice(DLS_ITEMS(dls_read, &reads), DLS_COUNT(dls_read, &reads), cancelled);
}

/* Fetches those that lie on servers, and takes them off the list. */
static uint64_t fetch_remote(dls_ranges *ranges)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer pieces = {0};
    range *all = DLS_ITEMS(range, &ranges->ranges);
    uint64_t missing = 0, kept = 0;
    for (uint64_t i = 0; i < DLS_COUNT(range, &ranges->ranges); i++)
        if (all[i].file->object)
            missing += dls_remote_plan(all[i].file, all[i].start, all[i].end, &pieces);
        else
            all[kept++] = all[i];
    ranges->ranges.size = kept * sizeof *all;
    (void)!dls_fetch(DLS_ITEMS(dls_piece, &pieces), DLS_COUNT(dls_piece, &pieces));
    return missing;
}

uint64_t dls_ranges_fetch(dls_ranges *ranges, const atomic_bool *cancelled)
{
    merge(ranges);
    uint64_t missing = fetch_remote(ranges);
    missing += fetch_planned(ranges, plan_missing, cancelled);
    dls_buffer_clear(&ranges->ranges);
    return missing;
}

uint64_t dls_ranges_hold(dls_ranges *ranges, bool probes, const atomic_bool *cancelled)
{
    merge(ranges);
    /* Only a store that is small beside the memory is asked for so densely, and needs no hold. */
    if (join_if_dense(ranges))
        return dls_ranges_fetch(ranges, cancelled);
    uint64_t remote = fetch_remote(ranges);
    uint64_t missing = fetch_planned(ranges, probes ? plan_missing : plan_all, cancelled);
    uint64_t wanted = fetch_planned(ranges, plan_second_read, cancelled);
    if (missing < wanted - wanted / 8) /* the part that was cached has been read only once */
        fetch_planned(ranges, plan_second_read, cancelled);
    touch_advised(ranges, cancelled);
    dls_buffer_clear(&ranges->ranges);
    return remote + missing;
}
