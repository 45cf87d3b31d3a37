#include <string.h>

#include "check.h"
#include "order/order.h"

enum {
    MOST = 300
};

static void check_permutation(const int64_t *records, uint64_t count)
{
    bool seen[MOST] = {false};
    for (uint64_t i = 0; i < count; i++) {
        CHECK(records[i] >= 0 && (uint64_t)records[i] < count && !seen[records[i]]);
        seen[records[i]] = true;
    }
}

/* Every record is in the window of its position, and any position can be computed alone. */
static void check_blocks(const dls_order *order)
{
    int64_t records[MOST], slots[MOST], alone;
    uint64_t slot_of[MOST], begin, end, last_begin = 0, last_end = 0;
    dls_order_records(order, 0, 1, order->count, records);
    dls_order_slots(order, 0, order->count, slots);
    check_permutation(records, order->count);
    check_permutation(slots, order->count);
    for (uint64_t slot = 0; slot < order->count; slot++)
        slot_of[slots[slot]] = slot;
    for (uint64_t position = 0; position < order->count; position++) {
        dls_order_records(order, position, 1, 1, &alone);
        CHECK_EQUAL(alone, records[position]);
        dls_order_window(order, position, &begin, &end);
        CHECK(begin <= slot_of[alone] && slot_of[alone] < end);
        CHECK(begin >= last_begin && end >= last_end);
        CHECK(end - begin <= (order->depth + 1) * order->block);
        last_begin = begin;
        last_end = end;
    }
}

static void test_a_full_shuffle_is_a_permutation(void)
{
    int64_t records[MOST];
    for (uint64_t count = 1; count <= MOST; count++) {
        dls_order_records(&(dls_order){count, count, 0, 1, 1, NULL}, 0, 1, count, records);
        check_permutation(records, count);
    }
}

static void test_blocks_of_every_shape(void)
{
    for (uint64_t count = 1; count <= MOST; count = count * 3 / 2 + 1)
        for (uint64_t block = 1; block <= count; block = block * 2 + 1)
            for (uint64_t depth = 1; depth <= DLS_ORDER_MAX_DEPTH; depth *= 4)
                for (uint64_t shares = 1; shares <= 7; shares += 3)
                    check_blocks(&(dls_order){count, block, block, depth, shares, NULL});
}

static void test_a_stride_picks_from_the_same_order(void)
{
    for (uint64_t block = 0; block <= 9; block += 9) {
        dls_order order = {MOST, 1, block, 4, 2, NULL};
        int64_t all[MOST], some[MOST / 3];
        dls_order_records(&order, 0, 1, MOST, all);
        dls_order_records(&order, 2, 3, MOST / 3, some);
        for (size_t i = 0; i < MOST / 3; i++)
            CHECK_EQUAL(some[i], all[2 + 3 * i]);
    }
}

static void test_the_largest_count_does_not_overflow(void)
{
    uint64_t count = INT64_MAX / 2;
    for (uint64_t block = 0; block < count; block = block * 1000 + 7) {
        int64_t last[2];
        dls_order_records(&(dls_order){count, 1, block, 64, 3, NULL}, count - 2, 1, 2, last);
        CHECK(last[0] != last[1] && (uint64_t)last[0] < count && (uint64_t)last[1] < count);
    }
}

static void test_a_weight_of_zero_is_never_drawn(void)
{
    static const double sums[] = {0, 0, 1, 1};
    int64_t records[4];
    for (uint64_t key = 0; key < 100; key++) {
        dls_order_records(&(dls_order){4, key, 0, 1, 1, sums}, 0, 1, 4, records);
        CHECK(memcmp(records, (int64_t[]){2, 2, 2, 2}, sizeof records) == 0);
    }
}

int main(void)
{
    RUN(test_a_full_shuffle_is_a_permutation);
    RUN(test_blocks_of_every_shape);
    RUN(test_a_stride_picks_from_the_same_order);
    RUN(test_the_largest_count_does_not_overflow);
    RUN(test_a_weight_of_zero_is_never_drawn);
    return 0;
}
