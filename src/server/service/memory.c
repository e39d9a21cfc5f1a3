#include "server/service/memory.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "base/util.h"

/* SIZE_MAX if the file is missing or says "max". */
static size_t read_limit(const char *path)
{
    char text[32] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return SIZE_MAX;
    size_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : SIZE_MAX;
}

/* Overwrites `group`. */
static size_t least_on_the_way_up(const char *root, const char *mount, char *group, const char *file_name)
{
    size_t least = SIZE_MAX;
    for (;;) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s%s%s/%s", root, mount, group, file_name);
        size_t limit = read_limit(path);
        least = BD_MIN(least, limit);
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

size_t bd_memory_limit(const char *root)
{
    size_t least = uv_get_total_memory();
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    while (groups && fgets(line, sizeof line, groups)) {
        /* NUMBER:CONTROLLERS:GROUP, with no controllers in version 2. */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        size_t limit = SIZE_MAX;
        if (group && !*controllers)
            limit = least_on_the_way_up(root, "/sys/fs/cgroup", group, "memory.max");
        else if (group && strstr(controllers, "memory"))
            limit = least_on_the_way_up(root, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
        least = BD_MIN(least, limit);
    }
    if (groups)
        fclose(groups);
    return least;
}

size_t bd_memory_for_work(void)
{
    size_t limit = bd_memory_limit(""), held = 0;
    uv_resident_set_memory(&held);
    return (limit - BD_MIN(held, limit - limit / 16)) / 2;
}
