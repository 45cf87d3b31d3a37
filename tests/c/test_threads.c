/* The pool, both I/O engines, the prefetcher and the gather, all at once. `make test` runs this
 * under ThreadSanitizer as well. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/random.h"
#include "batch/task.h"
#include "io/io.h"
#include "sample_store.h"
#include "view/prefetch.h"

static const char PATH[] = "a.dls";

enum {
    RECORDS = 200,
    BATCH = 48,
    CALLERS = 4,
    ROUNDS = 40
};

static dls_pool pool = {.name = "test", .max_threads = 4};

static void on_threads(void *(*run)(void *), void *argument)
{
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        CHECK(pthread_create(&threads[i], NULL, run, argument) == 0);
    for (int i = 0; i < CALLERS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

typedef struct {
    dls_work work;
    _Atomic uint32_t next;
    uint32_t marks[8]; /* plain, so that the sanitizer sees whether waiting orders them */
} tally;

static void mark(dls_work *work, dls_worker *worker)
{
    if (!worker->state)
        *worker = (dls_worker){dls_alloc(1), dls_free};
    tally *self = (tally *)work;
    self->marks[self->next++]++;
}

static void count_on(dls_pool *chosen, uint32_t runs)
{
    DLS_SCOPED tally *counted = dls_alloc_zeroed(1, sizeof *counted);
    CHECK(counted);
    counted->work.run = mark;
    dls_pool_start(chosen, &counted->work, runs);
    while (!dls_work_wait(&counted->work, runs % 2 ? DLS_FOREVER : 1000))
        ;
    for (uint32_t i = 0; i < 8; i++)
        CHECK_EQUAL(counted->marks[i], i < runs);
}

static void *use_pools(void *unused)
{
    for (uint32_t round = 0; round < 10 * ROUNDS; round++)
        count_on(&pool, 1 + round % 8);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        dls_pool own = {.name = "own", .max_threads = 3};
        count_on(&own, 1 + round % 8);
        dls_pool_close(&own);
    }
    return unused;
}

static void every_run_happens_once(void)
{
    on_threads(use_pools, NULL);
    dls_pool_close(&pool);
}

static _Atomic uint64_t draws;

static uint64_t draw_below(uint64_t limit)
{
    return dls_random_below(
        dls_random_mix(1, atomic_fetch_add_explicit(&draws, 1, memory_order_relaxed)), limit);
}

/* Gathers field 0, the record's number. Returns false where the task reports a failure. */
static bool gather(dls_view *view, const int64_t *indices, bool is_cancelled)
{
    DLS_CLEANUP(dls_finder_free) dls_finder finder = {0};
    uint32_t field;
    if (!dls_finder_add(&finder, DLS_ROOT, TEXT("key"), 0, &field))
        return false;
    dls_gather plan = {view,
                       &finder,
                       &field,
                       (uint64_t[]){sizeof *indices},
                       .copy_count = 1,
                       .field_count = 1,
                       .output_count = 1};
    int64_t numbers[BATCH];
    DLS_CLEANUP(dls_task_free) dls_task task = {.gather = &plan, BATCH, 5, indices};
    if (!dls_task_prepare(&task))
        return false;
    task.outputs->rows = (uint8_t *)numbers;
    dls_task_start(&task, &pool);
    if (is_cancelled)
        task.is_stopped = true;
    dls_work_wait(&task.work, DLS_FOREVER);
    CHECK(task.is_stopped || memcmp(numbers, indices, sizeof numbers) == 0);
    CHECK(!task.has_failed || task.failure.kind == DLS_NO_MEMORY ||
          task.failure.kind == DLS_SYSTEM);
    return !task.has_failed;
}

/* Concatenates field 2, in two batches, of the records joined with themselves. */
static bool gather_ragged(dls_view *view, const int64_t *indices)
{
    dls_view *join = dls_join_new((dls_view *[]){view, view}, 2, DLS_TUPLE, 1);
    DLS_CLEANUP(dls_finder_free) dls_finder finder = {0};
    dls_origin origin = {1, 0};
    uint32_t field;
    dls_op_field input = {.item_size = 4, .ndim = 2, .shape = {-1, COLUMNS}};
    dls_chain chain = {.item_size = 4, .batch_step.op = dls_op_find("concatenate")};
    dls_pipeline pipeline = {&dls_kernels_portable, 1, 1, &input, .chains = &chain};
    dls_gather plan = {join, &finder, &field, NULL, &pipeline, 0, 1, 1, 1};
    const int64_t sizes[] = {7, BATCH - 7};
    dls_task task = {.gather = &plan, BATCH, 5, indices, false, 2, sizes, 0, indices, indices};
    bool is_done =
        join && dls_finder_add(dls_join_finder(join, 1), DLS_ROOT, TEXT("key"), 2, &origin.field) &&
        dls_join_add(join, TEXT("key"), origin) &&
        dls_finder_add(&finder, DLS_ROOT, TEXT("key"), 0, &field) && dls_task_prepare(&task);
    if (is_done) {
        dls_task_start(&task, &pool);
        dls_work_wait(&task.work, DLS_FOREVER);
        is_done = !task.has_failed;
    }
    for (int i = 0; is_done && i < BATCH; i++) {
        const dls_column *column = &task.outputs->columns[i >= sizes[0]];
        const int64_t *offset =
            (int64_t *)column->numbers.data + (i >= sizes[0] ? i - sizes[0] : i);
        uint64_t rows = rows_of((uint64_t)indices[i]);
        CHECK_EQUAL(offset[1] - offset[0], rows);
        CHECK(!rows || ((uint32_t *)column->values.data)[offset[1] * COLUMNS - 1] ==
                           cell_of((uint64_t)indices[i], rows - 1, COLUMNS - 1));
    }
    dls_task_free(&task);
    dls_view_release(join);
    return is_done;
}

static _Atomic uint64_t bytes_fetched, failures;

/* Takes over a reference to the view, so the last to finish closes it, perhaps the prefetcher. */
static void *read_in_every_way(void *view)
{
    DLS_CLEANUP(dls_close) int fd = open(PATH, O_RDONLY);
    for (int round = 0; round < 4; round++) {
        int64_t indices[BATCH];
        for (int i = 0; i < BATCH; i++)
            indices[i] = (int64_t)draw_below(RECORDS);
        CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
        dls_ticket *ticket = dls_prefetch_start(view, indices, BATCH, 0);
        bytes_fetched += dls_prefetch_now(view, indices, BATCH / 2, UINT64_MAX);
        failures += !gather(view, indices, round == 2);
        failures += round == 3 && !gather_ragged(view, indices);
        failures += !read_sample(view, (uint64_t)indices[0] | 3);
        if (ticket && round == 0)
            dls_work_wait(&ticket->work, DLS_FOREVER);
        if (ticket && round == 1)
            ticket->is_cancelled = true;
        dls_ticket_release(ticket);
        dls_ticket_release(dls_prefetch_start(view, indices, BATCH, 0));
    }
    dls_view_release(view);
    return NULL;
}

static uint64_t threads_after_a_fork(void)
{
    pid_t child = fork();
    if (child == 0)
        syscall(SYS_exit_group, 0);
    uint64_t threads = count_entries("/proc/self/task");
    CHECK(waitpid(child, NULL, 0) == child);
    return threads;
}

static _Atomic uint64_t one_failure_in;

static int fail_at_random(const char *operation)
{
    (void)operation;
    uint64_t odds = atomic_load_explicit(&one_failure_in, memory_order_relaxed);
    return odds && draw_below(odds) == 0 ? EIO : 0;
}

static void share_a_store(uint64_t odds)
{
    bytes_fetched = failures = 0;
    for (int round = 0; round < 8; round++) {
        CHECK(setenv("DLSTORE_IO", round & 1 ? "threads" : "", true) == 0);
        dls_io_read_environment();
        CHECK(write_samples(PATH, RECORDS, round & 2));
        dls_view *view = open_samples(PATH, round & 4 ? DLS_ACCESS_READ : DLS_ACCESS_MMAP, true);
        CHECK(view);
        view->references = CALLERS;
        one_failure_in = odds;
        on_threads(read_in_every_way, view);
        one_failure_in = 0;
        while (threads_after_a_fork() > OWN_THREADS) /* the prefetcher is still at work */
            ;
    }
    CHECK(bytes_fetched > 0 && (failures > 0) == (odds > 0));
}

static void readers_share_a_store(void)
{
    share_a_store(0);
}

static void failures_on_any_thread_give_no_wrong_data(void)
{
    share_a_store(20);
}

static void without_threads_the_caller_does_the_work(void)
{
    dls_pool own = {.name = "own", .max_threads = 3};
    tally counted = {.work.run = mark};
    one_failure_in = 1;
    dls_pool_start(&own, &counted.work, 5);
    one_failure_in = 0;
    CHECK(own.threads == 0 && dls_work_wait(&counted.work, 0) && counted.next == 5);
    dls_pool_close(&own);
}

/* Work can end before all the threads that were started for it have begun to run. */
static void a_fork_finds_no_thread_that_has_nothing_to_do(void)
{
    dls_pool wide = {.name = "wide", .max_threads = 8};
    for (int round = 0; round < ROUNDS; round++) {
        count_on(&wide, 7);
        /* A fork waits only a quarter of a second for the kernel to end them. */
        uint64_t began = dls_now();
        CHECK(threads_after_a_fork() == OWN_THREADS || dls_now() - began > 250000000);
        while (threads_after_a_fork() > OWN_THREADS)
            ;
    }
    dls_pool_close(&wide);
}

static void run_tests(void)
{
    dls_sys_fault = fail_at_random;
    RUN(every_run_happens_once);
    RUN(without_threads_the_caller_does_the_work);
    RUN(readers_share_a_store);
    RUN(failures_on_any_thread_give_no_wrong_data);
    RUN(a_fork_finds_no_thread_that_has_nothing_to_do);
    CHECK(unlink(PATH) == 0);
}

int main(void)
{
    in_new_folder(run_tests);
}
