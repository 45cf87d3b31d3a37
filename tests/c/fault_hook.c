/* A value for dls_sys_fault that needs no GIL. tests/guarantees builds it as a library. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

enum {
    SHORT_TRANSFER = -1,
    KILL = -2
};

/* `fault` is an errno or one of the above. It strikes once, when the countdown passes zero. */
_Atomic long countdown, fault;
/* An operation that is always refused; empty for none. */
char unsupported[32];

int hook(const char *operation)
{
    if (strcmp(operation, unsupported) == 0)
        return EOPNOTSUPP;
    bool is_transfer = strcmp(operation, "whole transfer") == 0;
    bool is_allocation = strcmp(operation, "alloc") == 0 || strcmp(operation, "mmap") == 0;
    if (is_transfer != (fault == SHORT_TRANSFER) ||
        (is_allocation && (fault == EINTR || fault == KILL)) || countdown-- != 0)
        return 0;
    if (fault == KILL)
        (void)raise(SIGKILL);
    return is_transfer ? EIO : (int)fault;
}
