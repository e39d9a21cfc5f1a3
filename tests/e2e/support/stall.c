/* Preloaded into batchd, to stand in for trouble that a test cannot order. While a file named after one of
 * these functions is in the folder $STALL, calls to it hang; NAME.reached says that one does. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns the real function. */
static void *stall(const char *function)
{
    char order[PATH_MAX], receipt[PATH_MAX];
    snprintf(order, sizeof order, "%s/%s", getenv("STALL"), function);
    snprintf(receipt, sizeof receipt, "%s/%s.reached", getenv("STALL"), function);
    while (access(order, F_OK) == 0) {
        close(creat(receipt, 0600));
        usleep(5000);
    }
    return dlsym(RTLD_NEXT, function);
}

#define STALLED(function) ((__typeof__(&(function)))stall(#function))

DIR *opendir(const char *name)
{
    return STALLED(opendir)(name);
}

int accept4(int fd, __SOCKADDR_ARG addr, socklen_t *addr_len, int flags)
{
    return STALLED(accept4)(fd, addr, addr_len, flags);
}

int lchown(const char *file, uid_t owner, gid_t group)
{
    return STALLED(lchown)(file, owner, group);
}

/* A loop calls it for /metrics. */
int uv_resident_set_memory(size_t *rss);
int uv_resident_set_memory(size_t *rss)
{
    return STALLED(uv_resident_set_memory)(rss);
}

/* Only reads as large as a model's weights. */
ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
    __typeof__(&pread64) real = nbytes >= 1 << 20 ? STALLED(pread64) : dlsym(RTLD_NEXT, "pread64");
    return real(fd, buf, nbytes, offset);
}

/* A file called nvidiactl in $STALL stands for the GPU driver's. */
int access(const char *name, int type)
{
    char stand_in[PATH_MAX];
    snprintf(stand_in, sizeof stand_in, "%s/nvidiactl", getenv("STALL"));
    return faccessat(AT_FDCWD, strcmp(name, "/dev/nvidiactl") == 0 ? stand_in : name, type, 0);
}

/* What OpenBLAS says on a CPU that it does not know. */
char *openblas_get_corename(void);
char *openblas_get_corename(void)
{
    char *(*real)(void) = dlsym(RTLD_NEXT, "openblas_get_corename");
    return getenv("OPENBLAS_CORETYPE") ? real() : "Prescott";
}
