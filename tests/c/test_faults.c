/* Fails the first allocation or system call, then the second, and so on until none is left.
 * LeakSanitizer watches memory; descriptors and files are counted here. */
#include "sample_store.h"
#include "view/prefetch.h"

static const char PATH[] = "a.dls";

enum {
    OLD_COUNT = 2,
    NEW_COUNT = 5
};

static struct {
    _Atomic int64_t countdown; /* to the operation that fails */
    int number;
    bool persists; /* all later operations fail too */
} fault;

static int inject(const char *operation)
{
    bool can_be_interrupted = !strcmp(operation, "open") || !strcmp(operation, "pread") ||
                              !strcmp(operation, "pwrite") || !strcmp(operation, "fsync");
    if (fault.number == EINTR && !can_be_interrupted)
        return 0;
    int64_t left = fault.countdown--;
    return left == 0 || (left < 0 && fault.persists) ? fault.number : 0;
}

/* Runs `attempt` once for each operation that it makes, and `inspect` after each run. */
static void fail_each(int number, bool persists, bool (*attempt)(void), void (*inspect)(bool))
{
    uint64_t descriptors = count_entries("/proc/self/fd"), failures = 0;
    fault.number = number;
    fault.persists = persists;
    for (int64_t nth = 0;; nth++) {
        *dls_error_last() = (dls_error){0};
        fault.countdown = nth;
        dls_sys_fault = inject;
        bool worked = attempt();
        dls_sys_fault = NULL;

        const dls_error *error = dls_error_last();
        CHECK(worked || error->kind == DLS_NO_MEMORY || error->kind == DLS_SYSTEM);
        CHECK(worked || error->kind == DLS_NO_MEMORY || (error->number == number && *error->text));
        CHECK_EQUAL(count_entries("/proc/self/fd"), descriptors);
        inspect(worked);
        failures += !worked;
        if (fault.countdown >= 0) {
            CHECK(worked && nth > 0 && (failures == 0) == (number == EINTR));
            return;
        }
    }
}

static void fail_each_in_every_way(bool (*attempt)(void), void (*inspect)(bool))
{
    fail_each(ENOSPC, true, attempt, inspect);
    fail_each(EIO, false, attempt, inspect);
    fail_each(EINTR, false, attempt, inspect);
}

static bool replace_raw(void)
{
    return write_samples(PATH, NEW_COUNT, false);
}

static bool replace_compressed(void)
{
    return write_samples(PATH, NEW_COUNT, true);
}

/* Only a failure to sync the folder, the very last step, may leave the new store in place. */
static void expect_old_or_new_store(bool worked)
{
    bool is_new = worked || strcmp(dls_error_last()->text, ".") == 0;
    dls_view *view = open_samples(PATH, DLS_ACCESS_MMAP, true);
    CHECK(view);
    uint64_t count = view->count;
    dls_view_release(view);
    CHECK(worked ? count == NEW_COUNT : count == OLD_COUNT || is_new);
    CHECK(read_samples(PATH, count, DLS_ACCESS_MMAP));
    CHECK_EQUAL(count_entries("."), 1);
    if (count == NEW_COUNT)
        CHECK(write_samples(PATH, OLD_COUNT, false));
}

static void a_failed_write_keeps_the_old_store(void)
{
    CHECK(write_samples(PATH, OLD_COUNT, false));
    fail_each_in_every_way(replace_raw, expect_old_or_new_store);
    fail_each_in_every_way(replace_compressed, expect_old_or_new_store);
}

static bool read_mapped(void)
{
    return read_samples(PATH, NEW_COUNT, DLS_ACCESS_MMAP);
}

static bool read_unmapped(void)
{
    return read_samples(PATH, NEW_COUNT, DLS_ACCESS_READ);
}

static void expect_no_other_file(bool worked)
{
    (void)worked;
    CHECK_EQUAL(count_entries("."), 1);
}

static void a_failed_read_is_an_error_and_never_wrong_data(void)
{
    for (int compresses = 0; compresses < 2; compresses++) {
        CHECK(write_samples(PATH, NEW_COUNT, compresses));
        fail_each_in_every_way(read_mapped, expect_no_other_file);
        fail_each_in_every_way(read_unmapped, expect_no_other_file);
    }
}

static void a_store_reads_on_after_a_failure(void)
{
    CHECK(write_samples(PATH, NEW_COUNT, true));
    fault.number = EIO;
    fault.persists = false;
    int64_t nth = 0;
    do {
        dls_view *view = open_samples(PATH, DLS_ACCESS_READ, true);
        CHECK(view);
        fault.countdown = nth++;
        dls_sys_fault = inject;
        dls_prefetch_now(view, (int64_t[]){3, 0}, 2, UINT64_MAX);
        CHECK(read_sample(view, 3) || read_sample(view, 3));
        dls_sys_fault = NULL;
        dls_view_release(view);
    } while (fault.countdown < 0);
    CHECK(nth > 5);
}

static void run_tests(void)
{
    RUN(a_failed_write_keeps_the_old_store);
    RUN(a_failed_read_is_an_error_and_never_wrong_data);
    RUN(a_store_reads_on_after_a_failure);
    CHECK(unlink(PATH) == 0);
}

int main(void)
{
    in_new_folder(run_tests);
}
