/* An image through two chains of ops, with each set of kernels. They must agree, though the
 * portable set has libjpeg's entropy decoder and the others have ours.
 *
 *     | the choices below | a JPEG, PNG or WebP file | */
#include "pipelines.h"

#include <isa-l/crc.h>

#include "media/decoder.h"
#include "media/image_size.h"

enum {
    MOST_PIXELS = 300000 /* enough for a reduced decode */
};

typedef struct {
    uint8_t key, mode, has_two_views, turns_upright;
    chain_choices views[MOST_VIEWS];
} choices;

_Static_assert(sizeof(choices) == 128, "seeds.py writes this many bytes");

/* Otherwise no changed PNG would get past its checksums. */
static const uint8_t *with_sound_checksums(const uint8_t *file, size_t size, uint8_t *copy)
{
    memcpy(copy, file, size);
    uint32_t length;
    for (size_t at = 8; at + 12 <= size; at += 12 + length) {
        memcpy(&length, copy + at, 4);
        length = __builtin_bswap32(length);
        if (length > size - at - 12)
            break;
        uint32_t checksum = __builtin_bswap32(crc32_gzip_refl(0, copy + at + 4, 4 + length));
        memcpy(copy + at + 8 + length, &checksum, 4);
    }
    return copy;
}

static bool is_too_slow(const dls_op_input *input)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_image image;
    if (!dls_image_open((dls_bytes){input->data, input->size}, DLS_MODE_L, &scratch, &image))
        return false;
    dls_image_close(&image);
    return image.size[DLS_Y] * image.size[DLS_X] > MOST_PIXELS;
}

/* The search must end alike whether it gets the whole file or only ever the bytes that it wants. */
static void measure(dls_bytes file, bool upright)
{
    DLS_CLEANUP(dls_size_search_free)
    dls_size_search whole = dls_size_search_begin(file.size, upright);
    DLS_CLEANUP(dls_size_search_free) dls_size_search by_parts = whole;
    dls_size_result result;
    do {
        REQUIRE(by_parts.at <= file.size && by_parts.wanted <= file.size - by_parts.at);
        DLS_SCOPED uint8_t *part = dls_alloc(by_parts.wanted);
        memcpy(part, file.data + by_parts.at, by_parts.wanted);
        result = dls_size_search_feed(&by_parts, (dls_bytes){part, by_parts.wanted});
    } while (result == DLS_SIZE_WANTS_MORE);
    REQUIRE(dls_size_search_feed(&whole, file) == result);
    REQUIRE(whole.height == by_parts.height && whole.width == by_parts.width);

    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_image image;
    if (result != DLS_SIZE_FOUND || upright || !dls_image_open(file, DLS_MODE_L, &scratch, &image))
        return;
    REQUIRE(!image.decoder ||
            (image.size[DLS_Y] == whole.height && image.size[DLS_X] == whole.width));
    dls_image_close(&image);
}

/* The brief check may miss a flaw, but must find none that the whole one does not. */
static void check(dls_bytes file)
{
    dls_image_verdict brief, whole;
    if (dls_image_check(file, false, &brief) && dls_image_check(file, true, &whole))
        REQUIRE(brief == whole || brief == DLS_IMAGE_SOUND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    choices chosen;
    dls_cursor rest = dls_cursor_over(data, size);
    if (!dls_cursor_copy(&rest, sizeof chosen, &chosen) || !dls_cursor_left(&rest))
        return 0;
    dls_op_input input = {true, .data = rest.at, .size = dls_cursor_left(&rest)};
    uint8_t first = input.data[0];
    DLS_SCOPED uint8_t *copy = first == 0x89 ? dls_alloc(input.size) : NULL;
    if (copy)
        input.data = with_sound_checksums(input.data, input.size, copy);
    for (int upright = 0; upright < 2; upright++)
        measure((dls_bytes){input.data, input.size}, upright);
    if (is_too_slow(&input))
        return 0;
    check((dls_bytes){input.data, input.size});
    dls_image_mode mode = DLS_MODE_L + chosen.mode % (first == 0xFF ? 2 : DLS_MODE_I16);
    pixel_kind kind = {mode == DLS_MODE_I16 ? DLS_ITEM_UINT16 : DLS_ITEM_UINT8,
                       dls_mode_picture(mode, 0, 0).channels};
    dls_op_field field = {.item_size = dls_item_size(kind.type),
                          .image_mode = mode,
                          .turns_upright = chosen.turns_upright & 1};

    DLS_CLEANUP(dls_scratch_free) dls_scratch memory = {0};
    dls_chain chains[MOST_VIEWS];
    dls_array outputs[MOST_VIEWS];
    size_t views = 1 + chosen.has_two_views % 2;
    for (size_t i = 0; i < views; i++)
        chains[i] = chosen_chain(&chosen.views[i], kind, &memory);
    run_with_each_set((dls_pipeline){NULL, 1, views, &field, .chains = chains}, &input, chosen.key,
                      &memory, outputs);
    return 0;
}
