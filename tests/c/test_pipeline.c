#include "ops/steps.h"

#include <string.h>

#include "base/random.h"
#include "check.h"

static int64_t below(int64_t bound)
{
    static uint64_t draws;
    return (int64_t)dls_random_below(dls_random_mix(9, draws++), bound);
}

/* An HWC array of bytes, allocated to its exact size. */
typedef struct {
    uint64_t shape[3];
    uint8_t *data;
    uint64_t bytes_read;
} array;

static uint64_t size_of(const uint64_t *shape)
{
    return shape[0] * shape[1] * shape[2];
}

static array make_array(uint64_t height, uint64_t width, uint64_t channels)
{
    array made = {{height, width, channels}, malloc(height * width * channels), 0};
    for (uint64_t i = 0; i < height * width * channels; i++)
        made.data[i] = below(256);
    return made;
}

static bool read_box(const dls_op_input *input, const uint64_t *start, const uint64_t *count,
                     void *out)
{
    array *array = input->context;
    for (int d = 0; d < 3; d++)
        CHECK(count[d] > 0 && start[d] + count[d] <= array->shape[d]);
    uint64_t pixel = array->shape[2], row = count[1] * pixel;
    for (uint64_t y = 0; y < count[0]; y++)
        memcpy((uint8_t *)out + y * row,
               array->data + ((start[0] + y) * array->shape[1] + start[1]) * pixel, row);
    array->bytes_read += size_of(count);
    return true;
}

static dls_op_input input_of(array *array, bool in_part)
{
    return (dls_op_input){
        false,    3,    array->shape, in_part ? NULL : array->data, size_of(array->shape),
        read_box, array};
}

static dls_ops_result run(const dls_kernels *kernels, const dls_chain *chains, size_t views,
                          dls_op_input input, uint64_t key, dls_op_output *outputs)
{
    dls_op_field field = {.item_size = 1, .spatial = true};
    dls_pipeline pipeline = {kernels, 1, views, &field, chains};
    dls_op_workspace workspace = {0};
    dls_ops_result result = dls_pipeline_run(&pipeline, &input, key, &workspace, outputs);
    dls_scratch_free(&workspace.scratch);
    return result;
}

static dls_step any_geometry(uint64_t draw)
{
    return (dls_step){
        .kind = (dls_step_kind)below(DLS_STEP_CONVERT),
        .draw = draw,
        .size = {1 + below(70), 1 + below(70)},
        .padding = {{below(9), below(9)}, {below(9), below(9)}},
        .pad_if_needed = true,
        .border = {(dls_border_mode)below(4), (const uint8_t *)"x", 1},
        .area = {0.08, 1},
        .ratio = {0.5, 2},
        .filter = (dls_filter)below(3),
        .axis = (int)below(2),
        .chance = 0.7,
        .conversion = {.from = DLS_ITEM_UINT8},
    };
}

static void all_ways_to_run_agree(void)
{
    static const double OFFSETS[] = {1, 2, 3, 4, 5}, SCALES[] = {0.1, 0.2, 0.3, 0.4, 0.5};
    for (int round = 0; round < 4000; round++) {
        array array = make_array(1 + below(70), 1 + below(70), below(2) ? 3 : 1 + below(5));
        dls_step steps[5];
        dls_chain chain = {steps, below(5), below(2), 1, 0};
        for (size_t i = 0; i < chain.step_count; i++)
            steps[i] = any_geometry(i);
        if (below(2)) {
            dls_item_type type = (dls_item_type)below(DLS_ITEM_TYPES);
            int64_t period = type < DLS_ITEM_FLOAT16 ? 0 : below(2) ? 1 : (int64_t)array.shape[2];
            steps[chain.step_count++] = (dls_step){
                DLS_STEP_CONVERT, .conversion = {DLS_ITEM_UINT8, type, period, 3, OFFSETS, SCALES}};
            chain.item_size = dls_item_size(type);
        }
        dls_op_output expected = {0};
        CHECK(!run(&dls_kernels_portable, &chain, 1, input_of(&array, true), round, &expected));
        chain.row_size = size_of(expected.shape) * chain.item_size;
        dls_op_output row = {.data = malloc(chain.row_size)};
        CHECK(!run(dls_kernels_best(), &chain, 1, input_of(&array, false), round, &row));
        CHECK(!memcmp(row.data, expected.data, chain.row_size));
        free(row.data);
        dls_free(expected.data);
        free(array.data);
    }
}

static void a_crop_reads_only_its_patch(void)
{
    array array = make_array(300, 400, 3);
    dls_step steps[] = {{DLS_STEP_FLIP, .axis = DLS_X, .chance = 1},
                        {DLS_STEP_RANDOM_CROP, .size = {16, 24}}};
    dls_chain chain = {steps, 2, false, 1, 0};
    dls_op_output output = {0};
    CHECK(!run(dls_kernels_best(), &chain, 1, input_of(&array, true), 7, &output));
    CHECK_EQUAL(array.bytes_read, 16 * 24 * 3);
    dls_free(output.data);
    free(array.data);
}

static void a_row_of_another_size_is_not_written(void)
{
    array array = make_array(4, 4, 1);
    uint8_t row[15];
    dls_chain chain = {NULL, 0, false, 1, sizeof row};
    CHECK_EQUAL(run(dls_kernels_best(), &chain, 1, input_of(&array, false), 0,
                    &(dls_op_output){.data = row}),
                DLS_OPS_FAILED);
    free(array.data);
}

static int calls_left;

static int fail_one(const char *operation)
{
    (void)operation;
    return calls_left-- == 0 ? ENOMEM : 0;
}

static void any_allocation_may_fail(void)
{
    array array = make_array(200, 200, 3);
    dls_step steps[] = {{DLS_STEP_RESIZE, .size = {300, 300}, .filter = DLS_FILTER_BICUBIC,
                         .conversion = {.from = DLS_ITEM_UINT8}}};
    dls_chain chains[] = {{steps, 1, true, 1, 0}, {steps, 1, false, 1, 0}};
    dls_op_output outputs[2] = {0};
    int failures = 0;
    dls_sys_fault = fail_one;
    for (;; failures++) {
        calls_left = failures;
        if (!run(dls_kernels_best(), chains, 2, input_of(&array, true), 0, outputs))
            break;
        CHECK_EQUAL(dls_error_last()->kind, DLS_NO_MEMORY);
        CHECK(!outputs[0].data && !outputs[1].data);
    }
    dls_sys_fault = NULL;
    CHECK(failures >= 4);
    dls_free(outputs[0].data);
    dls_free(outputs[1].data);
    free(array.data);
}

int main(void)
{
    RUN(all_ways_to_run_agree);
    RUN(a_crop_reads_only_its_patch);
    RUN(a_row_of_another_size_is_not_written);
    RUN(any_allocation_may_fail);
    return 0;
}
