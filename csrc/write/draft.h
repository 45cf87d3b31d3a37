/* A file that is being written. It appears at its path complete and on disk, or not at all. */
#ifndef DLS_DRAFT_H
#define DLS_DRAFT_H

#include <sys/types.h>

#include "base/sys.h"

typedef enum {
    DLS_CREATE,    /* an existing file is an error */
    DLS_REPLACE,   /* an existing file gives way, at the last moment */
    DLS_UNNAMED,   /* never gets a name; its path is the folder that it takes space in */
    DLS_IN_MEMORY, /* its path is only for messages */
} dls_destination;

typedef struct {
    int fd;
    dls_destination destination;
    char *path, *folder;
    char *hidden_path; /* its name for now, where it needs one */
    pid_t owner;
} dls_draft;

/* Close the draft even if this fails. */
bool dls_draft_open(const char *path, dls_destination destination, dls_draft *draft) DLS_CHECKED;
bool dls_draft_publish(dls_draft *draft) DLS_CHECKED;
/* Discards the file unless it was published, or its descriptor was copied. */
void dls_draft_close(dls_draft *draft);

/* An unnamed file beside the draft, or -1. */
int dls_draft_open_spare(const dls_draft *draft) DLS_CHECKED;

static inline bool dls_draft_is_durable(const dls_draft *draft)
{
    return draft->destination == DLS_CREATE || draft->destination == DLS_REPLACE;
}

#endif
