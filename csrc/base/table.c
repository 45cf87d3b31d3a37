#include "base/table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/random.h"

struct dls_table_slot {
    uint64_t offset, size, head;
    uint32_t hash; /* never 0 in a slot that is in use */
    uint32_t scope, value;
};

/* Most keys are short enough to be hashed and compared as one number, their head. */
static inline dls_table_slot slot_for(uint32_t scope, dls_bytes key)
{
    uint64_t head = 0;
    for (uint64_t i = 0; i < dls_min(key.size, sizeof head); i++)
        head = head << 8 | key.data[i];
    uint64_t hash = key.size <= sizeof head ? dls_random_mix(head, scope)
                                            : XXH3_64bits_withSeed(key.data, key.size, scope);
    return (dls_table_slot){.size = key.size, head, (uint32_t)hash | 0x80000000, scope};
}

uint32_t dls_table_find(const dls_table *table, uint32_t scope, dls_bytes key)
{
    if (!table->slots)
        return DLS_ABSENT;
    dls_table_slot wanted = slot_for(scope, key);
    for (uint32_t at = wanted.hash;; at++) {
        const dls_table_slot *slot = &table->slots[at & (table->slot_count - 1)];
        if (slot->hash == 0)
            return DLS_ABSENT;
        if (slot->hash == wanted.hash && slot->scope == scope && slot->head == wanted.head &&
            slot->size == key.size &&
            (key.size <= sizeof slot->head ||
             memcmp(key.data, table->keys.data + slot->offset, key.size) == 0))
            return slot->value;
    }
}

static void place(dls_table_slot *slots, uint32_t slot_count, dls_table_slot slot)
{
    uint32_t at = slot.hash;
    while (slots[at & (slot_count - 1)].hash)
        at++;
    slots[at & (slot_count - 1)] = slot;
}

static bool grow(dls_table *table)
{
    uint32_t slot_count = table->slot_count ? 2 * table->slot_count : 16;
    dls_table_slot *slots = dls_alloc_zeroed(slot_count, sizeof *slots);
    if (!slots)
        return false;
    for (uint32_t i = 0; i < table->slot_count; i++)
        if (table->slots[i].hash)
            place(slots, slot_count, table->slots[i]);
    dls_free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    return true;
}

bool dls_table_add(dls_table *table, uint32_t scope, dls_bytes key, uint32_t value)
{
    if (table->used >= table->slot_count / 2 && !grow(table))
        return false;
    dls_table_slot slot = slot_for(scope, key);
    slot.offset = table->keys.size;
    slot.value = value;
    dls_buffer_put(&table->keys, key.data, key.size);
    if (table->keys.failed)
        return false;
    place(table->slots, table->slot_count, slot);
    table->used++;
    return true;
}

void dls_table_free(dls_table *table)
{
    dls_free(table->slots);
    dls_buffer_free(&table->keys);
    *table = (dls_table){0};
}
