/* File systems differ in how a new file can get its name. These stand in for the main kinds, by
 * refusing at the seam what each lacks. */
#ifndef DLS_FILE_SYSTEMS_H
#define DLS_FILE_SYSTEMS_H

#include <string.h>

#include "base/sys.h"

typedef struct {
    const char *name;
    bool has_unnamed_files, has_careful_rename, has_links;
} file_system;

static const file_system FILE_SYSTEMS[] = {
    {"like ext4", true, true, true},
    {"like exFAT", false, true, false},
    {"like NFS", false, false, true},
    {"like a bucket", false, false, false},
};

#define EACH_FILE_SYSTEM(system)                                                                   \
    for (system = FILE_SYSTEMS;                                                                    \
         system < FILE_SYSTEMS + sizeof FILE_SYSTEMS / sizeof *FILE_SYSTEMS; system++)

/* The errno with which the file system refuses an operation, or 0. */
static inline int refusal_by(const file_system *system, const char *operation)
{
    if (!system->has_unnamed_files && strcmp(operation, "O_TMPFILE") == 0)
        return EOPNOTSUPP;
    if (!system->has_careful_rename && strcmp(operation, "renameat2") == 0)
        return EINVAL;
    return !system->has_links && strcmp(operation, "link") == 0 ? EPERM : 0;
}

#endif
