#include "base/recycle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum {
    ALIGNMENT = 64,
    /* A block's room is rounded up to a power of two. What is not touched takes no memory. */
    SMALLEST_BITS = 20,
    CLASSES = 10,
    SLOTS = 16,
    HUGE_PAGE = 2 << 20,
};

/* It lies just before the memory. */
typedef struct {
    void *allocation;
    int size_class; /* negative for a block that is not kept */
} header;

static _Atomic(header *) kept[CLASSES][SLOTS];
static atomic_int users;

void *dls_recycled_alloc(size_t size)
{
    int size_class =
        size > (1U << (SMALLEST_BITS - 1)) ? 64 - __builtin_clzll(size - 1) - SMALLEST_BITS : -1;
    size_class = size_class < CLASSES && users > 0 ? size_class : -1;
    for (int slot = 0; size_class >= 0 && slot < 2 * SLOTS; slot++) {
        int either = size_class + (slot >= SLOTS && size_class + 1 < CLASSES); /* or one larger */
        header *block = atomic_exchange(&kept[either][slot % SLOTS], NULL);
        if (block)
            return block + 1;
    }
    size_t room =
        size_class < 0 ? dls_min(size, SIZE_MAX / 2) : (size_t)1 << (size_class + SMALLEST_BITS);
    uint8_t *allocation = dls_alloc(room + sizeof(header) + ALIGNMENT);
    if (!allocation)
        return NULL;
    /* As NumPy does: page faults would slow a job's first batches to half. */
    uint64_t lead = -(uintptr_t)allocation % HUGE_PAGE;
    if (size >= (size_t)2 * HUGE_PAGE)
        (void)madvise(allocation + lead, (room - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    uint8_t *memory = allocation + sizeof(header);
    memory += -(uintptr_t)memory % ALIGNMENT;
    ((header *)memory)[-1] = (header){allocation, size_class};
    return memory;
}

static void free_all(void)
{
    for (int i = 0; i < CLASSES * SLOTS; i++) {
        header *block = atomic_exchange(&kept[i / SLOTS][i % SLOTS], NULL);
        dls_free(block ? block->allocation : NULL);
    }
}

void dls_recycled_free(void *memory)
{
    if (!memory)
        return;
    header *block = (header *)memory - 1;
    for (int slot = 0; block->size_class >= 0 && slot < SLOTS; slot++) {
        header *none = NULL;
        if (!atomic_compare_exchange_strong(&kept[block->size_class][slot], &none, block))
            continue;
        if (users == 0)
            free_all();
        return;
    }
    dls_free(block->allocation);
}

/* The threads that would end the recycling do not live on in a child. */
static void after_fork_in_child(void)
{
    users = 0;
    free_all();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void dls_recycling_begin(void)
{
    users++;
}

void dls_recycling_end(void)
{
    if (--users == 0)
        free_all();
}
