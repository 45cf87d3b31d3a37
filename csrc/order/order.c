#include "order/order.h"

#include <math.h>

#include "base/random.h"
#include "base/sys.h"
#include "order/order_permutation.h"

enum {
    TILE = 512
};

/* Each use of randomness has a key of its own. */
enum {
    KEY_FULL,
    KEY_ROTATION,
    KEY_BLOCKS,
    KEY_GROUP,
    KEY_ROUND,
    KEY_WEIGHTS
};

static uint64_t key_for(const dls_order *order, uint64_t use, uint64_t number)
{
    return dls_random_mix(dls_random_mix(order->key, use), number);
}

/* Stratified sampling: the total weight is cut into `count` equal strata, and each gives one
 * record. Counts stay close to their expectation, and neighbours stay neighbours. */
void dls_order_draw(const dls_order *order, size_t length, int64_t *records)
{
    const double *sums = order->weight_sums;
    if (!sums)
        return;
    double total = sums[order->count - 1], highest = nextafter(total, 0);
    uint64_t key = key_for(order, KEY_WEIGHTS, 0);
    for (size_t i = 0; i < length; i++) {
        double stratum = (double)records[i] + dls_random_unit(dls_random_mix(key, records[i]));
        double point = fmin(stratum / (double)order->count * total, highest);
        uint64_t low = 0;
        for (uint64_t left = order->count; left > 1; left -= left / 2)
            low += sums[low + left / 2 - 1] <= point ? left / 2 : 0;
        records[i] = (int64_t)low;
    }
}

/* The first record of a block, by its number in the order of reading. A short block is last. */
static uint64_t block_start(const dls_order *order, uint64_t number)
{
    uint64_t whole_blocks = order->count / order->block;
    int64_t place = (int64_t)number;
    if (number < whole_blocks)
        dls_permute(whole_blocks, key_for(order, KEY_BLOCKS, 0), 1, &place);
    uint64_t rotation = dls_random_below(key_for(order, KEY_ROTATION, 0), order->count);
    return ((uint64_t)place * order->block + rotation) % order->count;
}

/* Replaces slots by their records. */
static void resolve_slots(const dls_order *order, size_t length, int64_t *slots)
{
    /* Only about `depth` neighbouring blocks are in use at a time. */
    struct {
        uint64_t number_plus_one, start;
    } known[2 * DLS_ORDER_MAX_DEPTH] = {{0}};
    for (size_t i = 0; i < length; i++) {
        uint64_t number = dls_quotient(slots[i], order->block);
        size_t at = number % (sizeof known / sizeof *known);
        if (known[at].number_plus_one != number + 1) {
            known[at].number_plus_one = number + 1;
            known[at].start = block_start(order, number);
        }
        uint64_t record = known[at].start + slots[i] - number * order->block;
        slots[i] = (int64_t)(record < order->count ? record : record - order->count);
    }
}

/* A rank's run of slots, cut from its start into the groups that enter the mix. */
typedef struct {
    uint64_t first, length, group, groups, depth;
} share;

static share share_at(const dls_order *order, uint64_t position)
{
    uint64_t length = order->count / order->shares;
    uint64_t in_longer = order->count % order->shares * (length + 1);
    share found = {.length = length + (position < in_longer)};
    found.first = position - (position - (position < in_longer ? 0 : in_longer)) % found.length;
    bool fits = (found.length - 1) / order->depth < order->block;
    found.group = fits ? found.length : order->block;
    found.depth = fits ? 1 : order->depth;
    found.groups = (found.length - 1) / found.group + 1;
    return found;
}

static uint64_t group_length(const share *share, uint64_t group)
{
    return dls_min(share->group, share->length - group * share->group);
}

/* The groups in the mix during a round are [oldest_group, newest_group]. */
static uint64_t oldest_group(const share *share, uint64_t round)
{
    return round < share->depth ? 0 : round - share->depth + 1;
}

static uint64_t newest_group(const share *share, uint64_t round)
{
    return dls_min(round, share->groups - 1);
}

/* How many slots a group that is in the mix has given up before a round. */
static uint64_t given_before(const share *share, uint64_t group, uint64_t round)
{
    uint64_t length = group_length(share, group), age = round - group;
    return length / share->depth * age + length % share->depth * age / share->depth;
}

static uint64_t round_start(const share *share, uint64_t round)
{
    uint64_t oldest = oldest_group(share, round), position = share->first + oldest * share->group;
    for (uint64_t group = oldest; group <= newest_group(share, round); group++)
        position += given_before(share, group, round);
    return position;
}

static uint64_t round_at(const share *share, uint64_t position)
{
    /* A round starts at most `depth` groups behind the slots that have entered. */
    uint64_t low = (position - share->first) / share->group, high = low + share->depth;
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        if (round_start(share, middle) <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* A round numbers the slots that it takes, group by group. Turns such numbers into slots. */
static void find_slots(const dls_order *order, const share *share, uint64_t round, size_t length,
                       int64_t *numbers)
{
    uint64_t oldest = oldest_group(share, round), active = newest_group(share, round) - oldest + 1;
    uint64_t first_number[DLS_ORDER_MAX_DEPTH + 1] = {0}, given[DLS_ORDER_MAX_DEPTH] = {0};
    for (uint64_t at = 0; at < active; at++) {
        given[at] = given_before(share, oldest + at, round);
        uint64_t taken = given_before(share, oldest + at, round + 1) - given[at];
        first_number[at + 1] = first_number[at] + taken;
    }

    uint64_t groups[TILE];
    int64_t ranks[TILE];
    for (size_t i = 0; i < length; i++) {
        uint64_t number = numbers[i], at = 0;
        for (uint64_t left = active; left > 1; left -= left / 2)
            at += (first_number[at + left / 2] <= number) * (left / 2);
        groups[i] = oldest + at;
        numbers[i] = ranks[i] = (int64_t)(given[at] + number - first_number[at]);
    }

    /* All whole groups give up their slots in the same random order. */
    uint64_t key = key_for(order, KEY_GROUP, share->first);
    dls_permute(share->group, key, length, numbers);
    for (size_t i = 0; i < length; i++) {
        uint64_t slots = group_length(share, groups[i]);
        if (slots < share->group) {
            numbers[i] = ranks[i];
            dls_permute(slots, key, 1, &numbers[i]);
        }
        numbers[i] += (int64_t)(share->first + groups[i] * share->group);
    }
}

static void count_from(uint64_t first, uint64_t stride, size_t length, int64_t *out)
{
    for (size_t i = 0; i < length; i++)
        out[i] = (int64_t)(first + i * stride);
}

/* Writes the slots of positions up to the end of the first one's round. Returns their number. */
static size_t mix_round(const dls_order *order, uint64_t first, uint64_t stride, size_t length,
                        int64_t *out)
{
    share share = share_at(order, first);
    uint64_t round = round_at(&share, first), start = round_start(&share, round);
    uint64_t end = dls_min(round_start(&share, round + 1), share.first + share.length);
    length = dls_min(length, (end - first - 1) / stride + 1);
    count_from(first - start, stride, length, out);
    dls_permute(end - start, key_for(order, KEY_ROUND, start), length, out);
    for (size_t done = 0; done < length; done += TILE)
        find_slots(order, &share, round, dls_min(TILE, length - done), out + done);
    return length;
}

void dls_order_records(const dls_order *order, uint64_t first, uint64_t stride, size_t length,
                       int64_t *out)
{
    if (order->block) {
        for (size_t done = 0; done < length;)
            done += mix_round(order, first + done * stride, stride, length - done, out + done);
        resolve_slots(order, length, out);
    } else {
        count_from(first, stride, length, out);
        dls_permute(order->count, key_for(order, KEY_FULL, 0), length, out);
    }
    dls_order_draw(order, length, out);
}

void dls_order_window(const dls_order *order, uint64_t position, uint64_t *begin, uint64_t *end)
{
    share share = share_at(order, position);
    uint64_t round = round_at(&share, position), block = order->block;
    uint64_t low = share.first + oldest_group(&share, round) * share.group;
    uint64_t high = share.first + (newest_group(&share, round) + 1) * share.group;
    *begin = dls_max(low / block * block, share.first);
    *end = dls_min((high + block - 1) / block * block, share.first + share.length);
}

void dls_order_slots(const dls_order *order, uint64_t first, size_t length, int64_t *out)
{
    count_from(first, 1, length, out);
    resolve_slots(order, length, out);
    dls_order_draw(order, length, out);
}
