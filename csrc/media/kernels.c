#include "media/kernels.h"

#include <string.h>

static void scale_bytes(const uint8_t *restrict in, int64_t count, dls_affine affine,
                        float *restrict out)
{
    for (int64_t i = 0; i < count; i++) {
        float amplified = (float)in[i] * affine.gain; /* apart, so that no compiler fuses them */
        out[i] = (amplified - affine.offset) * affine.scale;
    }
}

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the low bits, rounding to the nearest and a tie to even. */
static uint32_t round_off(uint32_t bits, int dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint32_t float16_magnitude(float value)
{
    uint32_t bits = bits_of(value);
    if (bits > 0x7F800000)
        return 0x7E00 | (bits >> 13 & 0x3FF);
    if (value >= 0x1p16F)
        return 0x7C00;
    /* Floats next to one half are as far apart as subnormal float16s, so adding it rounds. */
    if (value < 0x1p-14F)
        return bits_of(value + 0.5F) - bits_of(0.5F);
    return round_off(bits - ((127 - 15) << 23), 13);
}

static void narrow_to_float16(const float *in, int64_t count, uint16_t *out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = (bits_of(in[i]) >> 16 & 0x8000) | float16_magnitude(__builtin_fabsf(in[i]));
}

static void narrow_to_bfloat16(const float *in, int64_t count, uint16_t *out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = __builtin_isnan(in[i]) ? 0x7FC0 : round_off(bits_of(in[i]), 16);
}

static void mirror_bytes(const uint8_t *restrict in, int64_t width, uint8_t *restrict out)
{
    for (int64_t x = 0; x < width; x++)
        out[x] = in[width - 1 - x];
}

static void mirror_rgb(const uint8_t *in, int64_t width, uint8_t *out)
{
    for (int64_t x = 0; x < width; x++)
        memcpy(out + 3 * x, in + 3 * (width - 1 - x), 3);
}

static void split_rgb(const uint8_t *restrict in, int64_t width, bool mirrored, int64_t plane,
                      uint8_t *restrict out)
{
    for (int64_t x = 0; !mirrored && x < width; x++)
        for (int c = 0; c < 3; c++)
            out[c * plane + x] = in[3 * x + c];
    for (int64_t x = 0; mirrored && x < width; x++)
        for (int c = 0; c < 3; c++)
            out[c * plane + x] = in[3 * (width - 1 - x) + c];
}

static uint8_t byte_of(int32_t sum)
{
    sum = (sum + (1 << (DLS_WEIGHT_BITS - 1))) >> DLS_WEIGHT_BITS;
    return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

/* Does `group` channels, at most four, of pixels that have `channels`. */
static inline void resample_row(const uint8_t *restrict in, int64_t channels, int64_t group,
                                const dls_weights *weights, uint8_t *restrict out)
{
    const int16_t *values = weights->values;
    for (int64_t x = 0, taps = weights->taps; x < weights->outputs; x++, out += channels) {
        const uint8_t *pixel = in + weights->first[x] * channels;
        int32_t sums[4] = {0};
        for (int64_t t = 0; t < taps; t += 2, values += 2, pixel += 2 * channels) {
            /* A last weight of zero may lie past the row by a pixel, which may be a large one. */
            int64_t next = channels > 4 && values[1] == 0 ? 0 : channels;
            for (int64_t c = 0; c < group; c++)
                sums[c] += pixel[c] * values[0] + pixel[next + c] * values[1];
        }
        for (int64_t c = 0; c < group; c++)
            out[c] = byte_of(sums[c]);
    }
}

static void resample_across(const uint8_t *const in[2], int64_t channels,
                            const dls_weights *weights, uint8_t *const out[2])
{
    for (int row = 0; row < 2; row++) {
        if (channels == 3)
            resample_row(in[row], 3, 3, weights, out[row]);
        else
            for (int64_t c = 0; c < channels; c++)
                resample_row(in[row] + c, channels, 1, weights, out[row] + c);
    }
}

static void resample_down(const uint8_t *in, int64_t stride, int64_t size, const int16_t *weights,
                          int64_t taps, uint8_t *out)
{
    for (int64_t x = 0; x < size; x += DLS_RESAMPLE_SPILL) {
        int32_t sums[DLS_RESAMPLE_SPILL] = {0};
        for (int64_t t = 0; t < taps; t++)
            for (int i = 0; i < DLS_RESAMPLE_SPILL; i++)
                sums[i] += in[t * stride + x + i] * weights[t];
        for (int i = 0; i < DLS_RESAMPLE_SPILL; i++)
            out[x + i] = byte_of(sums[i]);
    }
}

const dls_kernels dls_kernels_portable = {
    .name = "portable",
    .scale_bytes = scale_bytes,
    .narrow_to_float16 = narrow_to_float16,
    .narrow_to_bfloat16 = narrow_to_bfloat16,
    .mirror_bytes = mirror_bytes,
    .mirror_rgb = mirror_rgb,
    .split_rgb = split_rgb,
    .resample_across = resample_across,
    .resample_down = resample_down,
};
