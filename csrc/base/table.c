#include "base/table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

struct dls_table_slot {
    uint64_t offset, size;
    uint32_t hash; /* never 0 in a slot that is in use */
    uint32_t scope, value;
};

static uint32_t hash_key(uint32_t scope, dls_bytes key)
{
    return (uint32_t)XXH3_64bits_withSeed(key.data, key.size, scope) | 0x80000000;
}

uint32_t dls_table_find(const dls_table *table, uint32_t scope, dls_bytes key)
{
    if (!table->slots)
        return DLS_ABSENT;
    uint32_t hash = hash_key(scope, key);
    const uint8_t *keys = dls_buffer_bytes(&table->keys).data;
    for (uint32_t at = hash;; at++) {
        const dls_table_slot *slot = &table->slots[at & (table->slot_count - 1)];
        if (slot->hash == 0)
            return DLS_ABSENT;
        if (slot->hash == hash && slot->scope == scope &&
            dls_bytes_equal(key, (dls_bytes){keys + slot->offset, slot->size}))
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
    dls_table_slot slot = {table->keys.size, key.size, hash_key(scope, key), scope, value};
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
