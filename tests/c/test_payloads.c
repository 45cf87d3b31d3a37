/* Links, patches, names and the finder, where a file, a page or an allocation lets them down. */
#include <fcntl.h>

#include "sample_store.h"
#include "store/finder.h"

static _Atomic int calls_left; /* reading ahead happens on other threads */

static int fail_one(const char *operation)
{
    (void)operation;
    return calls_left-- == 0 ? EIO : 0;
}

/* Fails the first call, then the second and so on. Returns how many runs reported a failure. */
static int count_failures(bool (*run)(void))
{
    int failures = 0;
    for (int call = 0;; call++) {
        calls_left = call;
        dls_sys_fault = fail_one;
        bool succeeded = run();
        dls_sys_fault = NULL;
        if (calls_left >= 0) {
            CHECK(succeeded);
            return failures;
        }
        dls_error_kind kind = dls_error_last()->kind;
        CHECK(succeeded || kind == DLS_NO_MEMORY || kind == DLS_SYSTEM);
        failures += !succeeded;
    }
}

static bool read_link(const char *name, uint64_t size, int64_t modified_ns)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_record record = {.store = &(dls_store){.link_root = "."}};
    dls_payload payload = {&record, DLS_LINKED, size, .link = {(const uint8_t *)name, strlen(name)},
                           .modified_ns = modified_ns};
    const uint8_t *bytes = dls_payload_view(&payload, &scratch);
    CHECK(!bytes || memcmp(bytes, "abc", 3) == 0);
    return bytes != NULL;
}

static bool link_is_refused(const char *name, uint64_t size, int64_t modified_ns, const char *why)
{
    return !read_link(name, size, modified_ns) && dls_error_last()->kind == DLS_CORRUPT &&
           strstr(dls_error_last()->text, why);
}

static bool read_small_link(void)
{
    return read_link("file", 3, 7);
}

static void links_are_checked_before_they_are_believed(void)
{
    DLS_CLEANUP(dls_close) int fd = dls_open("file", O_WRONLY | O_CREAT);
    const struct timespec times[] = {{0, 7}, {0, 7}};
    CHECK(dls_write_at(fd, "file", 0, "abc", 3) && futimens(fd, times) == 0);
    CHECK(count_failures(read_small_link) >= 5);
    char long_name[300] = {0};
    CHECK(link_is_refused("other", 3, 7, "is missing"));
    CHECK(link_is_refused("file/other", 3, 7, "is missing"));
    CHECK(link_is_refused(memset(long_name, 'a', sizeof long_name - 1), 3, 7, "is missing"));
    CHECK(link_is_refused(".", 3, 7, "has changed"));
    CHECK(link_is_refused("file", 3, 8, "has changed"));
    CHECK(link_is_refused("file", (uint64_t)1 << 60, 7, "has changed"));
    CHECK(ftruncate(fd, 17 << 20) == 0 && futimens(fd, times) == 0);
    CHECK(read_link("file", 17 << 20, 7));
    CHECK(unlink("file") == 0);
}

/* Of record 3's large array, through the finder, from a file that is not cached. */
static bool read_cold_patch(void)
{
    static const uint64_t START[] = {60, 20}, COUNT[] = {70, 3};
    int fd = open("a.dls", O_RDONLY);
    CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0 && close(fd) == 0);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    DLS_CLEANUP(dls_finder_free) dls_finder finder = {0};
    dls_view *view = open_samples("a.dls", DLS_ACCESS_READ, true);
    dls_record record;
    dls_value places[2];
    dls_payload payload;
    uint32_t field, cells[70 * 3];
    bool is_read =
        view && dls_finder_add(&finder, DLS_ROOT, TEXT("key"), 2, &field) &&
        dls_view_open(view, 3, &scratch, &record) && dls_finder_run(&finder, &record, places) &&
        dls_payload_parse(&record, places[field].node, &places[field].cursor, &payload) &&
        dls_payload_read_box(&payload, START, COUNT, cells);
    for (uint64_t i = 0; is_read && i < COUNT[0] * COUNT[1]; i++)
        CHECK_EQUAL(cells[i], cell_of(3, START[0] + i / COUNT[1], START[1] + i % COUNT[1]));
    dls_view_release(view);
    return is_read;
}

static void a_patch_is_right_or_an_error(void)
{
    for (int compresses = 0; compresses < 2; compresses++) {
        CHECK(write_samples("a.dls", 4, compresses));
        CHECK(count_failures(read_cold_patch) > 10);
    }
    CHECK(unlink("a.dls") == 0);
}

static void a_name_lies_among_the_names(void)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    uint64_t file[DLS_PAGE / 8 + 5] = {[DLS_PAGE / 8] = 2, 1, 9};
    _Atomic uint64_t checked = UINT64_MAX;
    dls_store store = {
        .file = {(const uint8_t *)file, .checked = &checked},
        .sections = {[DLS_NAME_ENDS] = {DLS_PAGE, 24}, [DLS_NAMES] = {DLS_PAGE + 32, 8}}};
    dls_bytes name;
    CHECK(dls_store_name(&store, 0, &scratch, &name) && name.size == 2);
    for (uint64_t index = 1; index <= 3; index++)
        CHECK(!dls_store_name(&store, index, &scratch, &name) &&
              dls_error_last()->kind == DLS_CORRUPT);
}

static void the_first_of_two_equal_keys_is_found(void)
{
    DLS_CLEANUP(dls_finder_free) dls_finder finder = {0};
    dls_node items[] = {{DLS_VARINT, .key = TEXT("a")},
                        {DLS_VARINT, .key = TEXT("a")},
                        {DLS_VARINT, .key = TEXT("b")}};
    dls_record record = {.layout = &(dls_node){DLS_DICT, 3, .children = items},
                         .values = dls_cursor_over((const uint8_t *)"123", 3)};
    uint32_t a, b;
    dls_value places[3];
    CHECK(dls_finder_add(&finder, DLS_ROOT, TEXT("a"), DLS_ABSENT, &a) &&
          dls_finder_add(&finder, DLS_ROOT, TEXT("b"), DLS_ABSENT, &b) &&
          dls_finder_run(&finder, &record, places));
    CHECK(*places[a].cursor.at == '1' && *places[b].cursor.at == '3');
}

static void run_all(void)
{
    RUN(links_are_checked_before_they_are_believed);
    RUN(a_patch_is_right_or_an_error);
    RUN(a_name_lies_among_the_names);
    RUN(the_first_of_two_equal_keys_is_found);
}

int main(void)
{
    in_new_folder(run_all);
    return 0;
}
