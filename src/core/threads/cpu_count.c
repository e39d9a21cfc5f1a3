#include <sched.h>

#include "base/resources.h"
#include "base/util.h"
#include "core/threads/workers.h"

enum {
    ADDRESS_SPACE_PER_WORKER = 64 << 20 /* so that stacks take an eighth of what there is, at most */
};

int nd_workers_default_count(void)
{
    cpu_set_t allowed[8]; /* 8,192 CPUs, the kernel's own limit */
    int cores = sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
    int quota = bd_cgroup_cores();
    size_t mappable = bd_memory_mappable();
    size_t fitting = BD_MAX(mappable / ADDRESS_SPACE_PER_WORKER, 1);
    return (int)BD_MIN((size_t)BD_MIN(cores, quota), fitting);
}
