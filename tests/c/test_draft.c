/* A draft on file systems that answer oddly, and among other people's files. */
#include <fcntl.h>

#include "sample_store.h"

typedef struct {
    const char *operation;
    int number;
} refusal;

static const refusal *refusals;

static int refuse(const char *operation)
{
    for (const refusal *next = refusals; next->operation; next++)
        if (strcmp(operation, next->operation) == 0)
            return next->number;
    return 0;
}

#define REFUSING(...) (refusals = (refusal[]){__VA_ARGS__, {0}}, dls_sys_fault = refuse)
#define NO_UNNAMED_FILES ((refusal){"O_TMPFILE", EOPNOTSUPP})

static bool publish(const char *path, dls_destination destination)
{
    DLS_CLEANUP(dls_draft_close) dls_draft draft;
    return dls_draft_open(path, destination, &draft) && dls_draft_publish(&draft);
}

static void each_word_for_unsupported_is_understood(void)
{
    static const int NUMBERS[] = {ENOSYS, EOPNOTSUPP, EINVAL, 524};
    for (int i = 0; i < 4; i++) {
        REFUSING(NO_UNNAMED_FILES, {"renameat2", NUMBERS[i]}, {"link", NUMBERS[i]},
                 {"fsync", NUMBERS[i]}, {"flock", NUMBERS[i]});
        CHECK(publish("a.dls", DLS_CREATE));
        dls_sys_fault = NULL;
        CHECK(count_entries(".") == 1 && unlink("a.dls") == 0);
    }
}

static void a_folder_that_cannot_be_read_still_takes_the_store(void)
{
    DLS_CLEANUP(dls_draft_close) dls_draft draft;
    CHECK(dls_draft_open("a.dls", DLS_CREATE, &draft));
    REFUSING({"open", EACCES});
    CHECK(dls_draft_publish(&draft));
    dls_sys_fault = NULL;
    CHECK(unlink("a.dls") == 0);
}

static void a_link_is_replaced_and_a_pipe_is_not(void)
{
    struct stat status;
    CHECK(mkfifo("pipe", 0600) == 0 && symlink("pipe", "a.dls") == 0);
    CHECK(!publish("pipe", DLS_REPLACE) && dls_error_last()->kind == DLS_VALUE);
    CHECK(publish("a.dls", DLS_REPLACE));
    CHECK(lstat("a.dls", &status) == 0 && S_ISREG(status.st_mode));
    CHECK(unlink("pipe") == 0 && unlink("a.dls") == 0);
}

static void a_hidden_name_that_became_anothers_is_left_to_it(void)
{
    dls_draft draft;
    REFUSING(NO_UNNAMED_FILES);
    CHECK(dls_draft_open("a.dls", DLS_CREATE, &draft));
    dls_sys_fault = NULL;
    DLS_SCOPED char *hidden = dls_strdup(draft.hidden_path);
    DLS_CLEANUP(dls_close) int other = dls_open("other", O_WRONLY | O_CREAT);
    CHECK(other >= 0 && rename("other", hidden) == 0);
    CHECK(!dls_draft_publish(&draft) && dls_error_last()->number == ENOENT);
    dls_draft_close(&draft);
    CHECK(count_entries(".") == 1 && unlink(hidden) == 0);
}

static void a_writer_that_finds_every_name_taken_gives_up(void)
{
    REFUSING(NO_UNNAMED_FILES, {"open", EEXIST});
    CHECK(!publish("a.dls", DLS_CREATE) && dls_error_last()->number == EEXIST);
    dls_sys_fault = NULL;
    CHECK_EQUAL(count_entries("."), 0);
}

static void run_all(void)
{
    RUN(each_word_for_unsupported_is_understood);
    RUN(a_folder_that_cannot_be_read_still_takes_the_store);
    RUN(a_link_is_replaced_and_a_pipe_is_not);
    RUN(a_hidden_name_that_became_anothers_is_left_to_it);
    RUN(a_writer_that_finds_every_name_taken_gives_up);
}

int main(void)
{
    in_new_folder(run_all);
    return 0;
}
