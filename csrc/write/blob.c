#include "write/blob.h"

#include "format/box.h"
#include "format/chunk.h"

enum {
    USUAL_CHUNK = 32 << 10,
    TRIAL_CHUNKS = 4,
    LEAST_SAVING = 16, /* under a sixteenth is not worth losing zero-copy reads for */
};

typedef struct {
    const dls_blob *blob;
    dls_grid grid;
    uint8_t gathered[DLS_MAX_CHUNK], spare[DLS_MAX_CHUNK];
    uint8_t stored[DLS_SHUFFLED_LZ4 + 1][DLS_MAX_CHUNK]; /* the last chunk, by codec */
    uint64_t stored_size[DLS_SHUFFLED_LZ4 + 1];
} compressor;

/* Halving the longest side gives chunks near a cube, which suit a patch in any direction. */
static bool choose_grid(const dls_blob *blob, dls_grid *grid)
{
    uint64_t sides[DLS_MAX_DIMS], size = blob->bytes.size;
    memcpy(sides, blob->shape, sizeof sides);
    while (size > (blob->bytes.size > DLS_MAX_CHUNK ? USUAL_CHUNK : DLS_MAX_CHUNK)) {
        uint32_t longest = 0;
        for (uint32_t axis = 1; axis < blob->ndim; axis++)
            longest = sides[axis] > sides[longest] ? axis : longest;
        size /= sides[longest];
        sides[longest] = (sides[longest] + 1) / 2;
        size *= sides[longest];
    }
    grid->ndim = blob->ndim;
    grid->item_size = blob->item_size;
    grid->shape = blob->shape;
    for (uint32_t axis = 0; axis < blob->ndim; axis++)
        grid->chunk_shape[axis] = (uint32_t)sides[axis];
    return dls_grid_complete(grid);
}

/* Leaves the result in `stored`, and returns the chunk's raw size. */
static uint64_t compress_chunk(compressor *compressor, uint64_t chunk, dls_codec codec)
{
    const dls_blob *blob = compressor->blob;
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS];
    uint64_t size = dls_grid_box(&compressor->grid, chunk, start, count);
    dls_runs runs;
    dls_runs_begin(blob->ndim, blob->item_size, count, (dls_corner){blob->shape, start},
                   (dls_corner){count, NULL}, &runs);
    const uint8_t *items = runs.size == size ? blob->bytes.data + runs.from : compressor->gathered;
    if (runs.size != size)
        dls_runs_copy(&runs, blob->bytes.data, compressor->gathered);
    compressor->stored_size[codec] = dls_chunk_compress(
        codec, blob->item_size, items, size, compressor->spare, compressor->stored[codec]);
    return size;
}

/* Tries each codec on chunks from all over the blob, ending with the first. */
static dls_codec choose_codec(compressor *compressor)
{
    uint64_t chunks = compressor->grid.chunk_count, trials = dls_min(chunks, TRIAL_CHUNKS);
    dls_codec last =
        dls_chunk_can_shuffle(compressor->blob->item_size) ? DLS_SHUFFLED_LZ4 : DLS_LZ4;
    dls_codec best = DLS_RAW;
    uint64_t best_size = UINT64_MAX;
    for (dls_codec codec = DLS_LZ4; codec <= last; codec++) {
        uint64_t raw = 0, stored = 0;
        for (uint64_t trial = trials; trial-- > 0;) {
            /* The odd step keeps trials from all landing on one edge of a square grid. */
            uint64_t chunk = trial * chunks / trials + trial * (chunks > 4 * trials);
            raw += compress_chunk(compressor, chunk, codec);
            stored += compressor->stored_size[codec] + sizeof(uint64_t);
        }
        if (stored < best_size && stored <= raw - raw / LEAST_SAVING) {
            best = codec;
            best_size = stored;
        }
    }
    return best;
}

static bool write_chunks(compressor *compressor, dls_codec codec, dls_output *output)
{
    const dls_grid *grid = &compressor->grid;
    DLS_SCOPED uint64_t *ends = dls_alloc(grid->chunk_count * sizeof *ends);
    if (!ends)
        return false;
    for (uint64_t chunk = 0, end = 0; chunk < grid->chunk_count; chunk++) {
        if (chunk > 0)
            compress_chunk(compressor, chunk, codec);
        if (!dls_output_put(output, compressor->stored[codec], compressor->stored_size[codec]))
            return false;
        ends[chunk] = end += compressor->stored_size[codec];
    }
    return dls_output_put(output, ends, grid->chunk_count * sizeof *ends) &&
           dls_output_put(output, grid->chunk_shape, grid->ndim * sizeof *grid->chunk_shape);
}

bool dls_blob_write(const dls_blob *blob, bool may_compress, dls_output *output, dls_codec *codec)
{
    *codec = DLS_RAW;
    if (may_compress && blob->item_size <= USUAL_CHUNK) {
        DLS_SCOPED compressor *state = dls_alloc(sizeof *state);
        if (!state || !choose_grid(blob, &state->grid))
            return false;
        state->blob = blob;
        *codec = choose_codec(state);
        if (*codec != DLS_RAW)
            return write_chunks(state, *codec, output);
    }
    return dls_output_put(output, blob->bytes.data, blob->bytes.size);
}
