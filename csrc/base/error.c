#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local dls_error last;

dls_error *dls_error_last(void)
{
    return &last;
}

void dls_error_set(dls_error_kind kind, const char *format, ...)
{
    last.kind = kind;
    last.number = 0;
    last.index = -1;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last.text, sizeof last.text, format, arguments);
    va_end(arguments);
}

void dls_error_set_system(int number, const char *path)
{
    dls_error_set(DLS_SYSTEM, "%s", path);
    last.number = number;
}

void dls_error_add_place(const char *format, ...)
{
    if (last.kind == DLS_SYSTEM || last.kind == DLS_REMOTE || last.kind == DLS_NO_MEMORY)
        return;
    char cause[sizeof last.text];
    memcpy(cause, last.text, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    int used = vsnprintf(last.text, sizeof last.text, format, arguments);
    va_end(arguments);
    if (used >= 0 && (size_t)used + 3 < sizeof last.text) {
        int room = (int)sizeof last.text - used - 3;
        (void)snprintf(last.text + used, (size_t)room + 3, ": %.*s", room, cause);
    }
}
