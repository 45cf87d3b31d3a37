#include "io/file_system.h"

#include <sys/mman.h>
#include <sys/vfs.h>

enum {
    FUSE = 0x65735546
};

/* Any other is taken to be local, and to ignore advice. */
static const struct {
    uint32_t magic;
    dls_file_system facts;
} KNOWN[] = {
    {0x01021994, {true, false, DLS_FILL_NOTHING}},    /* tmpfs */
    {0x0000EF53, {false, false, DLS_FILL_BY_ADVICE}}, /* ext4 */
    {0x58465342, {false, false, DLS_FILL_BY_ADVICE}}, /* XFS */
    {0x9123683E, {false, false, DLS_FILL_BY_ADVICE}}, /* Btrfs */
    {0xF2F52010, {false, false, DLS_FILL_BY_ADVICE}}, /* F2FS */
    {0x794C7630, {false, false, DLS_FILL_BY_ADVICE}}, /* overlayfs */
    {0x2FC12FC1, {false, false, DLS_FILL_OWN_CACHE}}, /* ZFS */
    {FUSE, {false, true, DLS_FILL_BY_ADVICE}},
    {0x00006969, {false, true, DLS_FILL_BY_ADVICE}},  /* NFS */
    {0xFF534D42, {false, true, DLS_FILL_BY_ADVICE}},  /* CIFS */
    {0xFE534D42, {false, true, DLS_FILL_BY_ADVICE}},  /* SMB2 */
    {0x00C36400, {false, true, DLS_FILL_BY_ADVICE}},  /* Ceph */
    {0x0BD00BD0, {false, true, DLS_FILL_BY_READING}}, /* Lustre */
    {0x18031977, {false, true, DLS_FILL_BY_READING}}, /* WekaFS */
    {0xAAD7AAEA, {false, true, DLS_FILL_BY_READING}}, /* PanFS */
    {0x01161970, {false, true, DLS_FILL_BY_READING}}, /* GFS2 */
    {0x7461636F, {false, true, DLS_FILL_BY_READING}}, /* OCFS2 */
    {0x20030528, {false, true, DLS_FILL_BY_READING}}, /* OrangeFS */
    {0xBEEFDEAD, {false, true, DLS_FILL_BY_READING}}, /* StorNext */
    {0x5346414F, {false, true, DLS_FILL_BY_READING}}, /* OpenAFS */
    {0x6B414653, {false, true, DLS_FILL_BY_READING}}, /* kAFS */
    {0x47504653, {false, true, DLS_FILL_OWN_CACHE}},  /* GPFS */
    {0x19830326, {false, true, DLS_FILL_OWN_CACHE}},  /* BeeGFS */
    {0x01021997, {false, true, DLS_FILL_OWN_CACHE}},  /* 9P */
    {0x786F4256, {false, true, DLS_FILL_OWN_CACHE}},  /* VirtualBox */
};

/* FUSE's direct_io refuses a shared mapping. Where it allows one, a read leaves no page behind. */
static bool bypasses_page_cache(int fd)
{
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return errno == ENODEV;
    unsigned char byte, cached = 1;
    /* Twice, since the page may be evicted before it is looked for. */
    for (int tries = 0; tries == 0 || (tries == 1 && !(cached & 1)); tries++)
        if (DLS_SYS(pread, fd, &byte, 1, 0) == 1)
            (void)DLS_SYS(mincore, page, 1, &cached);
    munmap(page, 1);
    return !(cached & 1);
}

bool dls_file_system_of(int fd, dls_file_system *found)
{
    struct statfs status;
    if (DLS_SYS(fstatfs, fd, &status) < 0)
        return false;
    *found = (dls_file_system){.filling = DLS_FILL_BY_READING};
    for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
        if (KNOWN[i].magic == (uint32_t)status.f_type)
            *found = KNOWN[i].facts;
    if (status.f_type == FUSE && bypasses_page_cache(fd))
        found->filling = DLS_FILL_NOTHING;
    return true;
}
