#include "base/resources.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"

enum {
    KIB = 1024,
    NEVER_OVERCOMMIT = 2, /* of vm.overcommit_memory */
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Reads the whole number that is word `index` of the first line that starts with `prefix`. False, with *out
 * untouched, if there is no such file or line, or the word is something else, such as "max" or "-1". */
static bool read_number(const char *folder, const char *name, const char *prefix, int index, size_t *out)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return false;
    char line[256];
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file))
        is_found = strncmp(line, prefix, strlen(prefix)) == 0;
    (void)fclose(file);

    char *rest = NULL, *word = is_found ? strtok_r(line, " \t\n", &rest) : NULL;
    for (; word && index > 0; index--)
        word = strtok_r(NULL, " \t\n", &rest);
    if (!word || !isdigit((unsigned char)*word))
        return false;
    *out = strtoull(word, NULL, 10);
    return true;
}

/* Of a file with lines of the form "KEY NUMBER". 0 if it is missing. */
static size_t field(const char *folder, const char *name, const char *key)
{
    size_t number = 0;
    read_number(folder, name, key, 1, &number);
    return number;
}

typedef void cgroup_visitor(const char *folder, void *context);

/* Visits the process's cgroups that may have the controller, and those above them up to the mount itself,
 * which is all that a container may see of its own cgroup. */
static void visit_cgroups(const char *root, const char *controller, cgroup_visitor *visit, void *context)
{
    FILE *membership = open_in(root, "proc/self/cgroup");
    if (!membership)
        return;
    char line[PATH_MAX], folder[PATH_MAX];
    while (fgets(line, sizeof line, membership)) {
        /* ID:CONTROLLERS:PATH. Version 1 mounts each under its controllers' names; version 2 names none. */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group || (*controllers && !strstr(controllers, controller)))
            continue;
        int size = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        if (size >= PATH_MAX)
            continue;
        char *below_mount = folder + size - strlen(group);
        for (char *end = folder + size; end; end = strrchr(below_mount, '/')) {
            *end = '\0';
            visit(folder, context);
        }
    }
    (void)fclose(membership);
}

static void apply_cpu_quota(const char *folder, void *context)
{
    int *cores = context;
    size_t quota = 0, period = 0;
    if (read_number(folder, "cpu.max", "", 0, &quota))
        read_number(folder, "cpu.max", "", 1, &period);
    else if (read_number(folder, "cpu.cfs_quota_us", "", 0, &quota))
        read_number(folder, "cpu.cfs_period_us", "", 0, &period);
    if (quota && period)
        *cores = (int)BD_MIN(bd_ceil_div((int64_t)quota, (int64_t)period), *cores);
}

int bd_cgroup_cores_under(const char *root)
{
    int cores = INT_MAX;
    visit_cgroups(root, "cpu", apply_cpu_quota, &cores);
    return cores;
}

int bd_cgroup_cores(void)
{
    return bd_cgroup_cores_under("");
}

typedef struct measurement {
    bd_memory_info info;
    size_t resident;
} measurement;

static size_t minus(size_t amount, size_t taken)
{
    return amount - BD_MIN(taken, amount);
}

/* Of `limit`, this process uses `own`, and all processes together use `used`. */
static void apply_limit(bd_memory_info *info, const char *name, size_t limit, size_t own, size_t used)
{
    size_t unused = minus(limit, own), room = BD_MIN(minus(limit, used), unused);
    info->limit = BD_MIN(info->limit, limit);
    info->unused = BD_MIN(info->unused, unused);
    if (room < info->room) {
        info->room = room;
        info->room_limit_name = name;
    }
}

static void apply_cgroup_limits(const char *folder, void *context)
{
    static const struct {
        const char *limit, *usage, *active_cache, *inactive_cache;
    } kinds[] = {
        {"memory.max", "memory.current", "active_file ", "inactive_file "},
        {"memory.high", "memory.current", "active_file ", "inactive_file "},
        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file "},
    };
    measurement *m = context;
    for (size_t i = 0; i < BD_COUNT(kinds); i++) {
        size_t limit, usage = 0;
        if (!read_number(folder, kinds[i].limit, "", 0, &limit))
            continue;
        read_number(folder, kinds[i].usage, "", 0, &usage);
        /* Unlike "file" and "cache", these two leave out tmpfs, which cannot be dropped. */
        size_t cache = field(folder, "memory.stat", kinds[i].active_cache) +
                       field(folder, "memory.stat", kinds[i].inactive_cache);
        apply_limit(&m->info, "the cgroup's memory limit", limit, m->resident, minus(usage, cache));
    }
}

/* `key` is the line of /proc/self/status with what the kernel counts against the limit. */
static void apply_rlimit(bd_memory_info *info, const char *root, int resource, const char *name,
                         const char *key)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return;
    size_t own = field(root, "proc/self/status", key) * KIB;
    apply_limit(info, name, limit.rlim_cur, own, own);
}

static bd_memory_info measure_mappings(const char *root)
{
    bd_memory_info info = {.limit = SIZE_MAX, .unused = SIZE_MAX, .room = SIZE_MAX};
    apply_rlimit(&info, root, RLIMIT_AS, "the limit on address space (ulimit -v)", "VmSize:");
    apply_rlimit(&info, root, RLIMIT_DATA, "the limit on data (ulimit -d)", "VmData:");
    size_t mode, limit;
    if (read_number(root, "proc/sys/vm/overcommit_memory", "", 0, &mode) && mode == NEVER_OVERCOMMIT &&
        read_number(root, "proc/meminfo", "CommitLimit:", 1, &limit))
        apply_limit(&info, "the kernel's commit limit", limit * KIB,
                    field(root, "proc/self/status", "VmData:") * KIB,
                    field(root, "proc/meminfo", "Committed_AS:") * KIB);
    return info;
}

size_t bd_memory_mappable(void)
{
    return measure_mappings("").room;
}

bd_memory_info bd_memory_measure_under(const char *root)
{
    measurement m = {.info = measure_mappings(root),
                     .resident = field(root, "proc/self/status", "VmRSS:") * KIB};
    size_t total = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE), available = total / KIB;
    read_number(root, "proc/meminfo", "MemAvailable:", 1, &available);
    /* Other processes can make way into swap. */
    available += field(root, "proc/meminfo", "SwapFree:");
    apply_limit(&m.info, "the machine's memory", total, m.resident, minus(total, available * KIB));

    visit_cgroups(root, "memory", apply_cgroup_limits, &m);
    return m.info;
}

bd_memory_info bd_memory_measure(void)
{
    return bd_memory_measure_under("");
}
