#include "core/prefetch_list.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/io.h"

/* A read that began in a page which another is fetching would wait for it before going on. */
static void add_pages(dls_buffer *reads, const dls_file *file, dls_extent bytes)
{
    uint64_t page = (uint64_t)getpagesize(), start = bytes.offset & -page;
    uint64_t end = dls_round_up(bytes.offset + bytes.size, page);
    dls_buffer_put(reads, &(dls_read){file->fd, file->path, start, end - start}, sizeof(dls_read));
}

void dls_reads_add(dls_buffer *reads, const dls_file *file, dls_extent bytes)
{
    if (bytes.size == 0 || file->is_in_memory)
        return;
    if (file->verifies && !dls_file_is_checked(file, bytes.offset, bytes.size))
        add_pages(reads, file, dls_file_checksums_of(file, bytes));
    add_pages(reads, file, bytes);
}

static int in_disk_order(const void *left, const void *right)
{
    const dls_read *a = left, *b = right;
    if (a->path != b->path)
        return (uintptr_t)a->path < (uintptr_t)b->path ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

uint64_t dls_reads_arrange(dls_buffer *reads)
{
    DLS_CLEANUP(dls_buffer_free) dls_buffer added = *reads;
    *reads = (dls_buffer){0};
    dls_read *all = DLS_ITEMS(dls_read, &added);
    uint64_t count = DLS_COUNT(dls_read, &added), size = 0;
    if (count > 0)
        qsort(all, count, sizeof *all, in_disk_order);
    for (uint64_t i = 0; i < count;) {
        dls_read piece = all[i];
        uint64_t end = piece.offset;
        for (; i < count && all[i].path == piece.path && all[i].offset <= end; i++)
            end = dls_max(end, all[i].offset + all[i].size);
        size += end - piece.offset;
        for (; piece.offset < end; piece.offset += piece.size) {
            piece.size = dls_min(end - piece.offset, DLS_IO_PIECE);
            dls_buffer_put(reads, &piece, sizeof piece);
        }
    }
    return size;
}
