/* The inner loops, once in portable C and once for AVX2. Both give the same bits. */
#ifndef DLS_KERNELS_H
#define DLS_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    DLS_WEIGHT_BITS = 14,
    DLS_RESAMPLE_GROUP = 4,  /* resample_across makes this many pixels at a time... */
    DLS_RESAMPLE_SPILL = 32, /* ...and the resamplers may write this many bytes past a row */
};

/* (x * gain - offset) * scale, rounded to float at each step. */
typedef struct {
    float gain, offset, scale;
} dls_affine;

/* Output i is the sum over t < taps of input[first[i] + t] * values[i * taps + t]. The weights of
 * one output add up to 1 << DLS_WEIGHT_BITS. `taps` is even, and both arrays go on to a multiple
 * of DLS_RESAMPLE_GROUP outputs. */
typedef struct {
    int64_t outputs, taps;
    int64_t *first;
    int16_t *values;
} dls_weights;

typedef struct {
    const char *name;

    /* These touch only the items that they are given. */
    void (*scale_bytes)(const uint8_t *in, int64_t count, dls_affine affine, float *out);
    void (*narrow_to_float16)(const float *in, int64_t count, uint16_t *out);
    void (*narrow_to_bfloat16)(const float *in, int64_t count, uint16_t *out);
    void (*mirror_bytes)(const uint8_t *in, int64_t width, uint8_t *out);
    void (*mirror_rgb)(const uint8_t *in, int64_t width, uint8_t *out);
    /* Writes a row's channels `plane` bytes apart. */
    void (*split_rgb)(const uint8_t *in, int64_t width, bool mirrored, int64_t plane, uint8_t *out);

    /* These need roomy input. Two rows at a time, which may be the same one. */
    void (*resample_across)(const uint8_t *const in[2], int64_t channels,
                            const dls_weights *weights, uint8_t *const out[2]);
    /* Blends `taps` rows of `size` bytes. If `taps` is odd, one more weight, zero, follows. */
    void (*resample_down)(const uint8_t *in, int64_t stride, int64_t size, const int16_t *weights,
                          int64_t taps, uint8_t *out);
} dls_kernels;

extern const dls_kernels dls_kernels_portable;

/* The fastest set that this processor runs. */
const dls_kernels *dls_kernels_best(void);

#endif
