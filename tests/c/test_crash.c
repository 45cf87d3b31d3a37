/* Stops a writer before each of its steps: by SIGKILL, by a simulated loss of power, or to let
 * another writer to the same path go first. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "file_systems.h"
#include "sample_store.h"

static const char PATH[] = "a.dls";

/* A store is known by its number of records. */
enum {
    ABSENT = 0,
    OLD = 2,
    RIVAL = 3,
    NEW = 5,
    LARGE = 120 /* takes more than one write */
};

static const file_system *kind;
static void (*interruption)(void);
static int64_t countdown;

static int step(const char *operation)
{
    bool is_system_call =
        strcmp(operation, "alloc") != 0 && strcmp(operation, "whole transfer") != 0;
    if (is_system_call && countdown-- == 0)
        interruption();
    return refusal_by(kind, operation);
}

static dls_writer *begin(dls_destination destination, uint64_t count)
{
    dls_writer *writer = dls_writer_open(PATH, destination, false);
    for (uint64_t record = 0; writer && record < count; record++)
        CHECK(add_sample(writer, record));
    return writer;
}

static bool finish(dls_writer *writer)
{
    bool works = writer && commit_samples(writer);
    dls_writer_free(writer);
    return works;
}

static uint64_t store_at_path(void)
{
    if (access(PATH, F_OK) != 0)
        return ABSENT;
    dls_view *view = open_samples(PATH, DLS_ACCESS_MMAP, true);
    CHECK(view);
    uint64_t count = view->count;
    dls_view_release(view);
    CHECK(read_samples(PATH, count, DLS_ACCESS_MMAP));
    return count;
}

/* Returns the store that a writer to this destination starts from. */
static uint64_t reset(dls_destination destination)
{
    countdown = -1;
    CHECK(finish(begin(DLS_REPLACE, OLD)));
    CHECK_EQUAL(count_entries("."), 1);
    CHECK(destination == DLS_REPLACE || unlink(PATH) == 0);
    return destination == DLS_REPLACE ? OLD : ABSENT;
}

static void die(void)
{
    (void)raise(SIGKILL);
}

static bool survives(int64_t steps, dls_destination destination)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        interruption = die;
        countdown = steps;
        _exit(!finish(begin(destination, NEW)));
    }
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status == 0;
}

static void a_kill_leaves_the_old_store_or_the_new(dls_destination destination)
{
    uint64_t old = reset(destination), kept = 0, replaced = 0;
    for (int64_t steps = 0; !survives(steps, destination); steps++) {
        uint64_t found = store_at_path();
        kept += found == old;
        replaced += found == NEW;
        CHECK_EQUAL(kept + replaced, (uint64_t)steps + 1);
        reset(destination);
    }
    CHECK(kept > 5 && replaced > 0 && store_at_path() == NEW);
}

/* What a disk is sure to hold: a file's bytes as of its last fsync, if it was not written since,
 * and a folder's names likewise. Any later change to the names may or may not have arrived. */
static struct {
    ino_t synced_file, synced_name;
    uint64_t checks;
} disk;

static ino_t inode_at_path(void)
{
    struct stat status;
    return stat(PATH, &status) == 0 ? status.st_ino : 0;
}

int fsync(int fd)
{
    struct stat status;
    CHECK(fstat(fd, &status) == 0);
    if (S_ISDIR(status.st_mode))
        disk.synced_name = inode_at_path();
    else
        disk.synced_file = status.st_ino;
    return 0;
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    struct stat status;
    CHECK(fstat(fd, &status) == 0);
    if (status.st_ino == disk.synced_file)
        disk.synced_file = 0;
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

static uint64_t old_store;
static ino_t old_inode;

static void lose_power(void)
{
    ino_t outcomes[] = {disk.synced_name, inode_at_path()};
    for (int i = 0; i < 2; i++)
        CHECK(outcomes[i] == old_inode || (outcomes[i] && outcomes[i] == disk.synced_file));
    CHECK_EQUAL(store_at_path(), inode_at_path() == old_inode ? old_store : LARGE);
    disk.checks++;
    countdown = 0;
}

static void a_power_loss_leaves_the_old_store_or_the_new(dls_destination destination)
{
    old_store = reset(destination);
    disk.synced_name = old_inode = inode_at_path();
    disk.synced_file = disk.checks = 0;
    interruption = lose_power;
    countdown = 0;
    CHECK(finish(begin(destination, LARGE)));
    countdown = -1;
    CHECK(disk.checks > 10 && store_at_path() == LARGE);
    /* Once the commit has returned, only the new store will do. */
    CHECK(disk.synced_name == inode_at_path() && disk.synced_file == inode_at_path());
}

static struct {
    dls_destination destination;
    dls_writer *writer;
    bool has_won;
} rival;

static void rival_begins(void)
{
    rival.writer = begin(rival.destination, RIVAL);
}

static void rival_commits(void)
{
    rival.has_won = finish(begin(rival.destination, RIVAL));
}

static void racing_writers_do_not_mix(dls_destination destination)
{
    rival.destination = destination;
    for (int64_t turn = 0;; turn++) {
        reset(destination);
        rival.writer = NULL;
        rival.has_won = false;
        interruption = turn % 2 ? rival_commits : rival_begins;
        countdown = turn / 2;
        bool has_won = finish(begin(destination, NEW));
        if (countdown >= 0) {
            CHECK(turn > 20);
            return;
        }
        CHECK(has_won || dls_error_last()->number == EEXIST);
        CHECK(turn % 2 || store_at_path() == NEW);
        rival.has_won |= finish(rival.writer);
        uint64_t found = store_at_path();
        CHECK((found == NEW && has_won) || (found == RIVAL && rival.has_won));
        CHECK_EQUAL(count_entries("."), 1);
        /* Where all that there is is plain rename, a look and a rename cannot be one step. */
        if (destination == DLS_REPLACE)
            CHECK(has_won && rival.has_won);
        else if (kind->has_careful_rename || kind->has_links)
            CHECK(has_won != rival.has_won);
    }
}

static void the_leftovers_of_many_writers_are_cleared(void)
{
    reset(DLS_REPLACE);
    pid_t child = fork();
    if (child == 0) {
        for (int i = 0; i < 20; i++)
            CHECK(begin(DLS_REPLACE, 1));
        die();
    }
    CHECK(waitpid(child, NULL, 0) == child && count_entries(".") == 21);
    reset(DLS_REPLACE);
}

/* Where locks hold on one machine only, a writer on another takes a live draft for a leftover. */
static void a_draft_that_was_swept_away_publishes_nothing(void)
{
    reset(DLS_REPLACE);
    dls_writer *first = begin(DLS_REPLACE, NEW);
    CHECK(unlink(".a.dls.0.tmp") == 0);
    dls_writer *second = begin(DLS_REPLACE, RIVAL);
    CHECK(!finish(first) && store_at_path() == OLD);
    CHECK(finish(second) && store_at_path() == RIVAL);
}

static void everywhere(void (*test)(dls_destination))
{
    EACH_FILE_SYSTEM(kind)
    {
        test(DLS_CREATE);
        test(DLS_REPLACE);
    }
}

#define RUN_EVERYWHERE(test) (everywhere(test), printf("ok %s\n", #test))

static void run_tests(void)
{
    dls_sys_fault = step;
    RUN_EVERYWHERE(a_kill_leaves_the_old_store_or_the_new);
    RUN_EVERYWHERE(a_power_loss_leaves_the_old_store_or_the_new);
    RUN_EVERYWHERE(racing_writers_do_not_mix);
    kind = &FILE_SYSTEMS[2];
    RUN(the_leftovers_of_many_writers_are_cleared);
    RUN(a_draft_that_was_swept_away_publishes_nothing);
    CHECK(unlink(PATH) == 0);
}

int main(void)
{
    in_new_folder(run_tests);
}
