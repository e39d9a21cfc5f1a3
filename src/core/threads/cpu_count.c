#include "core/threads/cpu_count.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "core/threads/pool.h"

/* Reads up to two numbers. What is missing or is a word, such as "max", comes back as 0. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second)
{
    char path[PATH_MAX];
    char line[64] = "";
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        (void)fclose(file);
    }
    char *rest = NULL;
    *first = strtoll(line, &rest, 10);
    if (second)
        *second = strtoll(rest, NULL, 10);
}

static int folder_cores(const char *folder)
{
    int64_t quota = 0;
    int64_t period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    if (quota <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? (int)BD_MIN(bd_ceil_div(quota, period), INT_MAX) : INT_MAX;
}

/* Walks up to the mount itself, which is all that a container may see of its own cgroup. */
static int group_cores(const char *mount, const char *controllers, const char *group)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, group) >= PATH_MAX)
        return INT_MAX;
    int cores = INT_MAX;
    for (char *end = folder + strlen(folder); end; end = strrchr(folder + strlen(mount), '/')) {
        *end = '\0';
        int here = folder_cores(folder);
        cores = BD_MIN(cores, here);
    }
    return cores;
}

int nd_cgroup_cores(const char *membership, const char *mount)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;
    int cores = INT_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        /* ID:CONTROLLERS:PATH. Version 1 mounts each under its controllers' names; version 2 names none. */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        int here = group ? group_cores(mount, controllers, group) : INT_MAX;
        cores = BD_MIN(cores, here);
    }
    (void)fclose(file);
    return cores;
}

int nd_pool_default_size(void)
{
    cpu_set_t allowed[8]; /* 8,192 CPUs, the kernel's own limit */
    int cores = sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
    int quota = nd_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    return BD_MIN(cores, quota);
}
