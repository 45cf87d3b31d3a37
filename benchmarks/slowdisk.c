/* A FUSE file system of one file, "disk", whose reads take as long as a slow
 * device's. The slowdisk script puts a loop device and ext4 on top of it, so
 * readahead, request merging and metadata seeks are the kernel's real ones. */
#define FUSE_USE_VERSION 34
#include <errno.h>
#include <fuse.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* A request this soon after the last one finds the drive's read-ahead running. */
#define READAHEAD_S 1e-3

#define UNUSED __attribute__((unused))

static int image;
static double seek_s, latency_s, bytes_per_s;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double busy_until;
static off_t head;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* Books the device for one read and returns when it completes. Seeks and
 * transfers queue behind each other; latency overlaps. A short hop costs what
 * passing over the gap would, up to a full seek. */
static double book(off_t offset, size_t size)
{
    pthread_mutex_lock(&lock);
    double hop = llabs(offset - head) / bytes_per_s;
    double earliest = now() - (offset == head && seek_s > 0 ? READAHEAD_S : 0);
    if (busy_until < earliest)
        busy_until = earliest;
    busy_until += (hop < seek_s ? hop : seek_s) + size / bytes_per_s;
    head = offset + size;
    double done = busy_until + latency_s;
    pthread_mutex_unlock(&lock);
    return done;
}

static int disk_read(UNUSED const char *path, char *buf, size_t size, off_t offset,
                     UNUSED struct fuse_file_info *fi)
{
    double done = book(offset, size);
    ssize_t n = pread(image, buf, size, offset);
    if (n < 0)
        return -errno;
    struct timespec t = {(time_t)done, (long)((done - (time_t)done) * 1e9)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL) == EINTR)
        ;
    return n;
}

static int disk_write(UNUSED const char *path, const char *buf, size_t size, off_t offset,
                      UNUSED struct fuse_file_info *fi)
{
    ssize_t n = pwrite(image, buf, size, offset);
    return n < 0 ? -errno : n;
}

static int disk_getattr(const char *path, struct stat *st, UNUSED struct fuse_file_info *fi)
{
    if (strcmp(path, "/disk") == 0)
        return fstat(image, st) ? -errno : 0;
    *st = (struct stat){.st_mode = S_IFDIR | 0755, .st_nlink = 2};
    return strcmp(path, "/") == 0 ? 0 : -ENOENT;
}

static void *disk_init(struct fuse_conn_info *conn, UNUSED struct fuse_config *config)
{
    conn->max_background = 128;
    conn->congestion_threshold = 128;
    return NULL;
}

/* slowdisk IMAGE MOUNTPOINT SEEK_MS LATENCY_MS MB_PER_S */
int main(int argc, char **argv)
{
    static const struct fuse_operations ops = {
        .init = disk_init, .getattr = disk_getattr, .read = disk_read, .write = disk_write};
    if (argc != 6 || (image = open(argv[1], O_RDWR)) < 0)
        return 2;
    seek_s = atof(argv[3]) * 1e-3;
    latency_s = atof(argv[4]) * 1e-3;
    bytes_per_s = atof(argv[5]) * 1e6;
    prctl(PR_SET_TIMERSLACK, 1000);
    char *args[] = {argv[0], argv[2], "-o", "max_threads=128"};
    return fuse_main(4, args, &ops, NULL);
}
