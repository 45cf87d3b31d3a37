#include "order/buckets.h"

#include <math.h>
#include <string.h>

#include "base/sys.h"

enum {
    LENGTH_BITS = 5,
    TILE = 2048
};

static uint16_t class_of_integer(uint64_t length)
{
    int bits = 64 - __builtin_clzll(length | 1);
    int dropped = bits > LENGTH_BITS ? bits - LENGTH_BITS : 0;
    return (uint16_t)(((uint64_t)dropped << LENGTH_BITS) + (length >> dropped));
}

/* The exponent and the first bits of the fraction. It leaves out the sign, which -0 has. */
static uint16_t class_of_float(double length)
{
    uint64_t bits;
    memcpy(&bits, &length, sizeof bits);
    return (bits >> (53 - LENGTH_BITS)) % DLS_LENGTH_CLASSES;
}

size_t dls_length_buckets(const void *lengths, bool are_floats, uint64_t count, uint16_t *buckets,
                          int64_t *sizes, double *longest)
{
    const int64_t *integers = lengths;
    const double *floats = lengths;
    uint16_t top = 0;
    for (uint64_t i = 0; i < count; i++) {
        buckets[i] = are_floats ? class_of_float(floats[i]) : class_of_integer(integers[i]);
        top = buckets[i] > top ? buckets[i] : top;
    }
    size_t used = 0;
    for (uint64_t i = 0; i < count; i++) {
        uint16_t bucket = buckets[i] = (uint16_t)(top - buckets[i]);
        double length = are_floats ? floats[i] : (double)integers[i];
        sizes[bucket]++;
        longest[bucket] = length > longest[bucket] ? length : longest[bucket];
        used = bucket < used ? used : bucket + 1U;
    }
    return used;
}

static uint64_t get(dls_unsigned array, uint64_t at)
{
    return array.width == 2   ? ((const uint16_t *)array.items)[at]
           : array.width == 4 ? ((const uint32_t *)array.items)[at]
                              : ((const uint64_t *)array.items)[at];
}

static void set(dls_unsigned array, uint64_t at, uint64_t value)
{
    if (array.width == 2)
        ((uint16_t *)array.items)[at] = (uint16_t)value;
    else if (array.width == 4)
        ((uint32_t *)array.items)[at] = (uint32_t)value;
    else
        ((uint64_t *)array.items)[at] = value;
}

bool dls_sort_by_bucket(dls_unsigned buckets, uint64_t count, const dls_order *ties,
                        uint64_t *places, uint64_t bucket_count, dls_unsigned sorted)
{
    for (uint64_t i = 0; i < count; i++) {
        if (get(buckets, i) >= bucket_count)
            return false;
        places[get(buckets, i)]++;
    }
    for (uint64_t bucket = 0, start = 0; bucket < bucket_count; bucket++) {
        uint64_t size = places[bucket];
        places[bucket] = start;
        start += size;
    }
    int64_t records[TILE];
    uint64_t found[TILE];
    for (uint64_t first = 0; first < count; first += TILE) {
        size_t length = dls_min(TILE, count - first);
        for (size_t i = 0; i < length; i++)
            records[i] = (int64_t)(first + i);
        if (ties)
            dls_order_records(ties, first, 1, length, records);
        /* A loop of its own, so that the cache misses overlap. */
        for (size_t i = 0; i < length; i++)
            found[i] = get(buckets, (uint64_t)records[i]);
        for (size_t i = 0; i < length; i++)
            set(sorted, places[found[i]]++, (uint64_t)records[i]);
    }
    return true;
}

bool dls_balanced_sums(const int64_t *classes, uint64_t count, double *weights,
                       uint64_t class_count, double *sums)
{
    for (uint64_t i = 0; i < count; i++) {
        if ((uint64_t)classes[i] >= class_count)
            return false;
        weights[classes[i]]++;
    }
    double largest = 0, sum = 0;
    for (uint64_t i = 0; i < class_count; i++) {
        weights[i] = weights[i] > 0 ? 1 / weights[i] : 0;
        largest = fmax(largest, weights[i]);
    }
    for (uint64_t i = 0; i < count; i++)
        sums[i] = sum += weights[classes[i]] / largest;
    return true;
}
