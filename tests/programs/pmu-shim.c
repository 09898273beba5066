// Preloaded into the agent, this hands its perf events to the model in the folder $PMU_MODEL:
//   counters  a file whose every open is a counter, described by an ioctl
//   ring      the buffer of CPU 0's sampler
//   files/    read in place of the files of the same path
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*real_syscall)(long, ...);
static int ring;
// The sampler that is about to be mapped.
static _Thread_local int modelled_sampler = -1;

static int open_in_model(const char *prefix, const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s", getenv("PMU_MODEL"), prefix, name);
    return openat(AT_FDCWD, path, flags | O_CLOEXEC);
}

// The agent soon gives up opening files for writing.
__attribute__((constructor)) static void start(void) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    ring = open_in_model("", "ring", O_RDWR);
}

// epoll takes no plain file, so an event that does nothing stands behind the descriptor.
static int open_sampler(const struct perf_event_attr *attr, int cpu) {
    struct perf_event_attr idle = {
        .size = sizeof idle, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
    int fd = real_syscall(SYS_perf_event_open, &idle, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    modelled_sampler = attr->type == PERF_TYPE_RAW && cpu == 0 ? fd : -1;
    return fd;
}

static int open_counter(const struct perf_event_attr *attr, int pid, int cpu, int leader,
                        long flags) {
    struct stat cgroup = {0};
    if (flags & PERF_FLAG_PID_CGROUP && fstat(pid, &cgroup))
        return -1;
    uint64_t counter[] = {attr->type, attr->config, cgroup.st_ino, cpu};
    unsigned long add = _IOW('m', 0, counter);
    int fd = open_in_model("", "counters", O_RDONLY);
    if (fd < 0 || ioctl(fd, add, counter) || (leader >= 0 && ioctl(leader, add, counter)))
        err(1, "cannot reach the model");
    return fd;
}

long syscall(long number, ...) {
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (number != SYS_perf_event_open)
        return real_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    const struct perf_event_attr *attr = (void *)a[0];
    return attr->sample_type ? open_sampler(attr, a[2])
                             : open_counter(attr, a[1], a[2], a[3], a[4]);
}

void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset) {
    if (fd >= 0 && fd == modelled_sampler) {
        fd = ring;
        modelled_sampler = -1;
    }
    return mmap(address, length, protection, flags, fd, offset);
}

// Several agents share one loopback address here, so these listen on any free port.
int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int is_ip = address.__sockaddr__->sa_family == AF_INET;
    return real_syscall(SYS_bind, fd, is_ip ? &any_port : address.__sockaddr_in__, length);
}

int open64(const char *path, int flags, ...) {
    va_list list;
    va_start(list, flags);
    int mode = flags & O_CREAT ? va_arg(list, int) : 0;
    va_end(list);
    struct stat found;
    int fd = open_in_model("files/", path, O_RDONLY);
    if (fd >= 0 && !fstat(fd, &found) && S_ISREG(found.st_mode))
        return fd;
    if (fd >= 0)
        close(fd);
    return openat(AT_FDCWD, path, flags, mode);
}
