/* Fails each step of writing in turn: for every destination, on every kind of file system, and
 * with enough records and layouts to reach the spill file and the records' own layouts. */
#include <fcntl.h>

#include "file_systems.h"
#include "sample_store.h"

static const char PATH[] = "a.dls";

typedef struct {
    int number;      /* 0 for short reads and writes */
    bool persists;   /* all later operations fail too */
    bool is_visible; /* whether the caller can ever see a failure */
} fault;

static const fault FAULTS[] = {
    {ENOSPC, true, true}, {EIO, false, true}, {EINTR, false, false}, {0, true, false}};

static struct {
    const file_system *system;
    fault fault;
    int64_t countdown;
    dls_destination destination;
    bool (*add_records)(dls_writer *);
} trial;

static int inject(const char *operation)
{
    if (refusal_by(trial.system, operation))
        return refusal_by(trial.system, operation);
    bool is_transfer = strcmp(operation, "whole transfer") == 0;
    if (is_transfer != (trial.fault.number == 0) ||
        (trial.fault.number == EINTR && strcmp(operation, "alloc") == 0))
        return 0;
    int64_t left = trial.countdown--;
    if (left == 0 || (left < 0 && trial.fault.persists))
        return is_transfer ? EIO : trial.fault.number;
    return 0;
}

static bool add_few(dls_writer *writer)
{
    return add_sample(writer, 0) && add_sample(writer, 3);
}

/* Dicts with a key and a column in common, and from the 4,000th on each with a key of its own. */
static bool add_many(dls_writer *writer)
{
    dls_encoder *encoder = dls_writer_encoder(writer);
    for (int64_t record = 0; record < 4200; record++) {
        char key[2000] = {0};
        uint64_t size = record < 4000 ? 1 : sizeof key;
        (void)snprintf(key, size, "%" PRId64, record);
        dls_encoder_begin(encoder);
        dls_encode_fields(encoder, DLS_DICT, 2);
        dls_encode_text_key(encoder, TEXT("number"));
        dls_encode_int(encoder, record);
        dls_encode_text_key(encoder, (dls_bytes){(const uint8_t *)key, size});
        dls_encode_none(encoder);
        if (!dls_encoder_end(encoder) || !dls_writer_add(writer, 0, TEXT("a name in the source")))
            return false;
    }
    return true;
}

/* Stands for all of a file's bytes; 0 if there is no file. */
static uint64_t hash_of(int fd)
{
    uint64_t hash = 0, words[512];
    for (ssize_t at = 0, size; (size = pread(fd, words, sizeof words, at)) > 0; at += size) {
        memset((char *)words + size, 0, sizeof words - (size_t)size);
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            hash = (hash ^ words[i] ^ hash >> 29) * 0x9E3779B97F4A7C15 + (uint64_t)size;
    }
    return hash;
}

static uint64_t hash_at_path(void)
{
    DLS_CLEANUP(dls_close) int fd = open(PATH, O_RDONLY);
    return hash_of(fd);
}

/* Returns the hash of the new store, or 0 after a failure. */
static uint64_t attempt(void)
{
    *dls_error_last() = (dls_error){0};
    dls_sys_fault = inject;
    dls_writer *writer =
        dls_writer_open(trial.destination == DLS_UNNAMED ? "." : PATH, trial.destination, true);
    bool works = writer && trial.add_records(writer) && commit_samples(writer);
    uint64_t hash = works ? hash_of(dls_writer_descriptor(writer)) : 0;
    dls_error error = *dls_error_last();
    dls_writer_free(writer);
    dls_sys_fault = NULL;
    CHECK(works || error.kind == DLS_NO_MEMORY ||
          (error.kind == DLS_SYSTEM && error.number == trial.fault.number && *error.text));
    *dls_error_last() = error;
    return hash;
}

static void put_old_file(void)
{
    CHECK(unlink(PATH) == 0 || errno == ENOENT);
    if (trial.destination != DLS_REPLACE)
        return;
    DLS_CLEANUP(dls_close) int fd = open(PATH, O_WRONLY | O_CREAT, 0666);
    CHECK(write(fd, "old", 3) == 3);
}

static uint64_t attempt_undisturbed(void)
{
    put_old_file();
    trial.countdown = INT64_MAX;
    uint64_t hash = attempt();
    CHECK(hash);
    CHECK_EQUAL(count_entries("."), hash_at_path() != 0);
    return hash;
}

static void fail_each_step(void)
{
    uint64_t descriptors = count_entries("/proc/self/fd"), failures = 0;
    uint64_t expected = attempt_undisturbed(), published = hash_at_path();
    int64_t steps = INT64_MAX - trial.countdown;
    for (int64_t nth = 0; nth < steps; nth++) {
        put_old_file();
        uint64_t old = hash_at_path();
        trial.countdown = nth;
        uint64_t made = attempt(), found = hash_at_path();
        CHECK(made == 0 || (made == expected && found == published));
        /* Only the last step, syncing the folder, can fail with the new store in place. */
        CHECK(made || found == old || (found == published && !strcmp(dls_error_last()->text, ".")));
        CHECK_EQUAL(count_entries("/proc/self/fd"), descriptors);
        if (count_entries(".") > (found != 0)) /* an unlink failed */
            attempt_undisturbed();
        failures += !made;
    }
    CHECK(steps > 2 && (failures > 0) == trial.fault.is_visible);
    CHECK(unlink(PATH) == 0 || errno == ENOENT);
}

static void fail_in_each_way(dls_destination destination, bool (*add_records)(dls_writer *))
{
    trial.destination = destination;
    trial.add_records = add_records;
    for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++) {
        trial.fault = FAULTS[i];
        fail_each_step();
    }
}

static void creating_and_replacing(void)
{
    EACH_FILE_SYSTEM(trial.system)
    {
        fail_in_each_way(DLS_CREATE, add_few);
        fail_in_each_way(DLS_REPLACE, add_few);
    }
}

static void stores_without_a_name(void)
{
    trial.system = &FILE_SYSTEMS[0];
    fail_in_each_way(DLS_IN_MEMORY, add_few);
    fail_in_each_way(DLS_UNNAMED, add_few);
    trial.system = &FILE_SYSTEMS[2];
    fail_in_each_way(DLS_UNNAMED, add_few);
}

static void spilling_and_own_layouts(void)
{
    trial.system = &FILE_SYSTEMS[2];
    fail_in_each_way(DLS_UNNAMED, add_many);
}

static void run_tests(void)
{
    RUN(creating_and_replacing);
    RUN(stores_without_a_name);
    RUN(spilling_and_own_layouts);
}

int main(void)
{
    in_new_folder(run_tests);
}
