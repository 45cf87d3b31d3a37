#include "base/sys.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int (*dls_sys_fault)(const char *operation);

static void *allocated(void *memory)
{
    if (!memory)
        dls_error_set(DLS_NO_MEMORY, "out of memory");
    return memory;
}

void *dls_alloc(size_t size)
{
    return dls_realloc(NULL, size);
}

void *dls_alloc_zeroed(size_t count, size_t size)
{
    return allocated(dls_sys_refuses("alloc") ? NULL : calloc(count ? count : 1, size ? size : 1));
}

void *dls_realloc(void *memory, size_t size)
{
    return allocated(dls_sys_refuses("alloc") ? NULL : realloc(memory, size ? size : 1));
}

char *dls_strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = dls_alloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void dls_free(void *memory)
{
    free(memory);
}

void dls_free_at(void *pointer_to_memory)
{
    free(*(void **)pointer_to_memory);
}

int dls_open(const char *path, int flags)
{
    int fd = DLS_SYS(open, path, flags | O_CLOEXEC, 0666);
    if (fd < 0) {
        dls_error_set_system(errno, path);
        errno = dls_error_last()->number;
    }
    return fd;
}

void dls_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static size_t portion_of(size_t size)
{
    return dls_sys_refuses("whole transfer") ? size - size / 2 : size;
}

bool dls_read_at(int fd, const char *path, uint64_t offset, size_t size, void *out)
{
    for (size_t done = 0; done < size;) {
        char *rest = (char *)out + done;
        ssize_t count = DLS_SYS(pread, fd, rest, portion_of(size - done), (off_t)(offset + done));
        if (count == 0)
            return dls_fail(DLS_CORRUPT, "the file was cut short while it was open");
        if (count < 0)
            return dls_fail_system(errno, path);
        done += (size_t)count;
    }
    return true;
}

bool dls_write_at(int fd, const char *path, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        ssize_t count = DLS_SYS(pwrite, fd, rest, portion_of(size - done), (off_t)(offset + done));
        if (count <= 0)
            return dls_fail_system(count ? errno : ENOSPC, path);
        done += (size_t)count;
    }
    return true;
}

uint64_t dls_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
