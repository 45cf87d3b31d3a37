/* For LD_PRELOAD: makes this system answer as others do. The variable QUIRKS lists their ways, and
 * REFUSAL is the errno for what they lack. MAGIC is the type of every file system. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define EXPORT(name, function) __asm__(".globl " #name "\n.set " #name ", " #function)
/* Python calls some by their other name. */
#define REPLACE(name)                                                                              \
    EXPORT(name, own_##name);                                                                      \
    EXPORT(name##64, own_##name)

enum {
    LARGE_PAGE = 64 << 10
};

static bool has(const char *quirk)
{
    const char *quirks = getenv("QUIRKS");
    return quirks && strstr(quirks, quirk);
}

static long number_in(const char *variable, long otherwise)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 0) : otherwise;
}

static int refuse(void)
{
    errno = (int)number_in("REFUSAL", ENOSYS);
    return -1;
}

int own_flock(int fd, int operation)
{
    return has("no-locks") ? refuse() : REAL(flock)(fd, operation);
}

int own_fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    bool locks = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
                 command == F_OFD_SETLKW;
    return locks && has("no-locks") ? refuse() : REAL(fcntl)(fd, command, argument);
}

int own_fsync(int fd)
{
    return has("no-sync") ? refuse() : REAL(fsync)(fd);
}

int own_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    return has("no-links") ? refuse() : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int own_link(const char *from, const char *to)
{
    return own_linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int own_renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return has("no-links") ? refuse() : REAL(renameat2)(from_folder, from, to_folder, to, flags);
}

static int renumbered(long result, struct stat *status)
{
    static _Atomic ino_t next = 1000;
    if (result == 0 && has("new-inodes"))
        status->st_ino = next++;
    return (int)result;
}

int own_fstat(int fd, struct stat *status)
{
    return renumbered(syscall(SYS_fstat, fd, status), status);
}

int own_stat(const char *path, struct stat *status)
{
    return renumbered(syscall(SYS_newfstatat, AT_FDCWD, path, status, 0), status);
}

int own_lstat(const char *path, struct stat *status)
{
    return renumbered(syscall(SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW), status);
}

int own_fstatfs(int fd, struct statfs *status)
{
    const long FUSE = 0x65735546;
    int result = REAL(fstatfs)(fd, status);
    if (result == 0)
        status->f_type = number_in("MAGIC", has("new-inodes") ? FUSE : status->f_type);
    return result;
}

ssize_t own_preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    if (flags & RWF_NOWAIT && has("empty-probes"))
        return 0;
    return REAL(preadv2)(fd, parts, count, offset, flags);
}

int own_getpagesize(void)
{
    return has("large-pages") ? LARGE_PAGE : REAL(getpagesize)();
}

long own_sysconf(int name)
{
    return name == _SC_PAGESIZE ? own_getpagesize() : REAL(sysconf)(name);
}

/* The kernel's EINVAL would go unnoticed where the call is a hint. */
static size_t whole_pages(uintptr_t start, size_t size)
{
    size_t page = has("large-pages") ? LARGE_PAGE : 1;
    if (start % page)
        abort();
    return (size + page - 1) / page * page;
}

void *own_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (has("direct-io") && fd >= 0 && flags & MAP_SHARED) {
        errno = ENODEV;
        return MAP_FAILED;
    }
    size = whole_pages((uintptr_t)offset, size);
    if (at || !has("large-pages"))
        return REAL(mmap)(at, size, protection, flags, fd, offset);
    char *room = REAL(mmap)(NULL, size + LARGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return room;
    char *aligned = room + -(uintptr_t)room % LARGE_PAGE;
    return REAL(mmap)(aligned, size, protection, flags | MAP_FIXED, fd, offset);
}

int own_mincore(void *start, size_t size, unsigned char *cached)
{
    if (!has("large-pages"))
        return REAL(mincore)(start, size, cached);
    for (size_t at = 0; at < whole_pages((uintptr_t)start, size); at += LARGE_PAGE)
        if (REAL(mincore)((char *)start + at, 1, cached++) < 0)
            return -1;
    return 0;
}

int own_madvise(void *start, size_t size, int advice)
{
    /* NumPy asks for huge pages at multiples of 4 KiB. */
    if (advice != MADV_HUGEPAGE)
        size = whole_pages((uintptr_t)start, size);
    return REAL(madvise)(start, size, advice);
}

REPLACE(flock);
REPLACE(fcntl);
REPLACE(fsync);
REPLACE(linkat);
REPLACE(link);
REPLACE(renameat2);
REPLACE(fstat);
REPLACE(stat);
REPLACE(lstat);
REPLACE(fstatfs);
REPLACE(preadv2);
REPLACE(getpagesize);
REPLACE(sysconf);
REPLACE(mmap);
REPLACE(mincore);
REPLACE(madvise);
