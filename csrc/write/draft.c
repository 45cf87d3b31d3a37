/* Where it can, a draft has no name at all, so that a killed writer leaves nothing. Elsewhere, and
 * just before it replaces a file, it has a hidden name and holds a lock on itself. A hidden file
 * that nobody has locked is a dead writer's, and the next writer to that path removes it. */
#include "write/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file_system.h"

enum {
    NAME_ROOM = 256,
    LONGEST_GAP = 4, /* the sweep ends after this many unused hidden names in a row */
    MOST_WRITERS = 4096,
    KERNELS_ENOTSUPP = 524, /* network file systems let it out */
    COPY_SIZE = 1 << 20
};

typedef struct {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int fd)
{
    descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static char *hidden_path(const dls_draft *draft, unsigned number)
{
    const char *slash = strrchr(draft->path, '/');
    size_t size = strlen(draft->folder) + NAME_ROOM;
    char *path = dls_alloc(size);
    if (path)
        (void)snprintf(path, size, "%s/.%.200s.%u.tmp", draft->folder,
                       slash ? slash + 1 : draft->path, number);
    return path;
}

static bool is_unsupported(int number)
{
    return number == EINVAL || number == ENOSYS || number == EOPNOTSUPP ||
           number == KERNELS_ENOTSUPP;
}

static bool lacks_links(int number)
{
    return is_unsupported(number) || number == EPERM || number == EXDEV || number == EMLINK;
}

/* 0 if the path names this file, ENOENT if it names another or none, or else an errno. */
static int check_name(int fd, const char *path)
{
    struct stat opened, named;
    if (DLS_SYS(fstat, fd, &opened) < 0 || DLS_SYS(lstat, path, &named) < 0)
        return errno;
    if (opened.st_ino == named.st_ino && opened.st_dev == named.st_dev)
        return 0;
    /* FUSE may give one file a new inode number at each look. On a disk, it is a rival's. */
    dls_file_system system;
    bool is_alike = opened.st_nlink > 0 && opened.st_size == named.st_size &&
                    memcmp(&opened.st_mtim, &named.st_mtim, sizeof named.st_mtim) == 0;
    return is_alike && dls_file_system_of(fd, &system) && system.is_on_network ? 0 : ENOENT;
}

/* Returns whether there was a file, abandoned or not. */
static bool remove_if_abandoned(const char *path)
{
    DLS_CLEANUP(dls_close) int fd = dls_open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    if (fd >= 0 && DLS_SYS(flock, fd, LOCK_EX | LOCK_NB) == 0 && check_name(fd, path) == 0)
        (void)DLS_SYS(unlink, path);
    return fd >= 0;
}

static bool sweep(const dls_draft *draft)
{
    for (unsigned number = 0, gap = 0; gap < LONGEST_GAP; number++) {
        DLS_SCOPED char *path = hidden_path(draft, number);
        if (!path)
            return false;
        gap = remove_if_abandoned(path) ? 0 : gap + 1;
    }
    return true;
}

/* These two return 0 or an errno, EEXIST meaning that the name is someone else's. */
static int create_at(dls_draft *draft, const char *path)
{
    draft->fd = dls_open(path, O_RDWR | O_CREAT | O_EXCL);
    if (draft->fd < 0)
        return errno;
    /* Until it is locked, another writer may take it for abandoned. */
    bool is_taken = DLS_SYS(flock, draft->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    if (!is_taken && check_name(draft->fd, path) != ENOENT)
        return 0;
    dls_close(&draft->fd);
    return EEXIST;
}

static int link_at(dls_draft *draft, const char *path)
{
    descriptor_path from = path_of(draft->fd);
    return DLS_SYS(linkat, AT_FDCWD, from.text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0 ? errno : 0;
}

static bool take_hidden_name(dls_draft *draft, int (*take)(dls_draft *, const char *))
{
    int failure = EEXIST;
    for (unsigned number = 0; failure == EEXIST && number < MOST_WRITERS; number++) {
        char *path = hidden_path(draft, number);
        if (!path)
            return false;
        remove_if_abandoned(path);
        failure = take(draft, path);
        if (failure)
            dls_free(path);
        else
            draft->hidden_path = path;
    }
    return !failure || dls_fail_system(failure, draft->path);
}

static int open_unnamed(const dls_draft *draft)
{
    return dls_sys_refuses("O_TMPFILE") ? -1 : dls_open(draft->folder, O_RDWR | O_TMPFILE);
}

static bool open_named(dls_draft *draft)
{
    struct stat status;
    if (DLS_SYS(lstat, draft->path, &status) == 0) {
        if (S_ISDIR(status.st_mode) || draft->destination == DLS_CREATE)
            return dls_fail_system(S_ISDIR(status.st_mode) ? EISDIR : EEXIST, draft->path);
        if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
            return dls_fail(DLS_VALUE, "%s is not a regular file, so it is not replaced",
                            draft->path);
    } else if (errno != ENOENT) {
        return dls_fail_system(errno, draft->path);
    }
    if (!sweep(draft))
        return false;
    draft->fd = open_unnamed(draft);
    if (draft->fd >= 0 && DLS_SYS(access, path_of(draft->fd).text, F_OK) == 0) {
        (void)DLS_SYS(flock, draft->fd, LOCK_EX | LOCK_NB);
        return true;
    }
    dls_close(&draft->fd);
    return take_hidden_name(draft, create_at);
}

/* Under a hidden name, however briefly, so that the next writer clears what a kill leaves. */
static int create_and_unlink(const dls_draft *beside)
{
    dls_draft spare = {.fd = -1, .path = beside->path, .folder = beside->folder};
    if (take_hidden_name(&spare, create_at))
        (void)DLS_SYS(unlink, spare.hidden_path);
    dls_free(spare.hidden_path);
    return spare.fd;
}

int dls_draft_open_spare(const dls_draft *draft)
{
    if (draft->destination != DLS_IN_MEMORY) {
        int fd = open_unnamed(draft);
        return fd >= 0 ? fd : create_and_unlink(draft);
    }
    int fd = DLS_SYS(memfd_create, "dlstore", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        dls_error_set_system(errno, draft->path);
    return fd;
}

bool dls_draft_open(const char *path, dls_destination destination, dls_draft *draft)
{
    *draft = (dls_draft){.fd = -1, .destination = destination, .owner = getpid()};
    const char *slash = strrchr(path, '/');
    draft->path = dls_strdup(path);
    draft->folder = dls_strdup(slash || destination == DLS_UNNAMED ? path : ".");
    if (!draft->path || !draft->folder)
        return false;
    if (!dls_draft_is_durable(draft))
        return (draft->fd = dls_draft_open_spare(draft)) >= 0;
    if (slash)
        draft->folder[slash == path ? 1 : slash - path] = '\0';
    return open_named(draft);
}

/* File systems offer one, the other or neither of the two ways to rename without replacing. */
static int rename_to_new(const char *from, const char *to)
{
    if (DLS_SYS(renameat2, AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (!is_unsupported(errno))
        return errno;
    if (DLS_SYS(link, from, to) == 0) {
        (void)DLS_SYS(unlink, from);
        return 0;
    }
    if (!lacks_links(errno))
        return errno;
    if (DLS_SYS(access, to, F_OK) == 0)
        return EEXIST;
    if (errno != ENOENT)
        return errno;
    return DLS_SYS(rename, from, to) < 0 ? errno : 0;
}

static bool sync_to_disk(int fd, const char *path)
{
    /* Many file systems have nothing to sync for a folder. */
    return DLS_SYS(fsync, fd) == 0 || is_unsupported(errno) || dls_fail_system(errno, path);
}

/* For a file system that makes unnamed files, but cannot give them a name. */
static bool copy_to_hidden_name(dls_draft *draft)
{
    DLS_CLEANUP(dls_close) int unnamed = draft->fd;
    draft->fd = -1;
    struct stat status;
    if (DLS_SYS(fstat, unnamed, &status) < 0)
        return dls_fail_system(errno, draft->path);
    DLS_SCOPED void *piece = dls_alloc(COPY_SIZE);
    if (!piece || !take_hidden_name(draft, create_at))
        return false;
    for (uint64_t at = 0, end = (uint64_t)status.st_size; at < end; at += COPY_SIZE)
        if (!dls_read_at(unnamed, draft->path, at, dls_min(end - at, COPY_SIZE), piece) ||
            !dls_write_at(draft->fd, draft->path, at, piece, dls_min(end - at, COPY_SIZE)))
            return false;
    return sync_to_disk(draft->fd, draft->path);
}

static bool give_name(dls_draft *draft)
{
    /* Where locks do not reach other machines, the hidden name may be another writer's by now. */
    int failure = draft->hidden_path ? check_name(draft->fd, draft->hidden_path) : 0;
    if (failure)
        return dls_fail_system(failure, draft->hidden_path);
    failure = draft->hidden_path ? EEXIST : link_at(draft, draft->path);
    bool replaces = draft->destination == DLS_REPLACE;
    if (failure == EEXIST && replaces && !draft->hidden_path && !take_hidden_name(draft, link_at)) {
        if (!lacks_links(failure = dls_error_last()->number))
            return false;
    }
    if (lacks_links(failure) && !copy_to_hidden_name(draft))
        return false;
    if (draft->hidden_path && replaces) {
        failure = DLS_SYS(rename, draft->hidden_path, draft->path) < 0 ? errno : 0;
    } else if (draft->hidden_path) {
        failure = rename_to_new(draft->hidden_path, draft->path);
    }
    if (failure)
        return dls_fail_system(failure, draft->path);
    dls_free(draft->hidden_path);
    draft->hidden_path = NULL;
    return true;
}

bool dls_draft_publish(dls_draft *draft)
{
    if (draft->destination == DLS_IN_MEMORY)
        return DLS_SYS(fcntl, draft->fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) ==
                   0 ||
               dls_fail_system(errno, draft->path);
    if (draft->destination == DLS_UNNAMED)
        return true;
    /* A folder that may be written but not read cannot be synced; the store is still whole. */
    DLS_CLEANUP(dls_close) int folder = dls_open(draft->folder, O_RDONLY | O_DIRECTORY);
    if (folder < 0 && errno != EACCES)
        return false;
    if (!sync_to_disk(draft->fd, draft->path) || !give_name(draft))
        return false;
    (void)DLS_SYS(flock, draft->fd, LOCK_UN);
    /* Some refuse to sync what was not opened for writing, as a folder cannot be. */
    return folder < 0 || sync_to_disk(folder, draft->folder) || dls_error_last()->number == EBADF;
}

void dls_draft_close(dls_draft *draft)
{
    /* A forked child has a copy of the draft, but the file is its parent's. */
    if (draft->hidden_path && draft->owner == getpid() &&
        check_name(draft->fd, draft->hidden_path) != ENOENT)
        unlink(draft->hidden_path);
    dls_close(&draft->fd);
    dls_free(draft->hidden_path);
    dls_free(draft->folder);
    dls_free(draft->path);
    *draft = (dls_draft){.fd = -1};
}
