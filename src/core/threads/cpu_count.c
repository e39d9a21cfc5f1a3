#include <sched.h>

#include "base/resources.h"
#include "base/util.h"
#include "core/threads/pool.h"

int nd_pool_default_size(void)
{
    cpu_set_t allowed[8]; /* 8,192 CPUs, the kernel's own limit */
    int cores = sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
    int quota = bd_cgroup_cores();
    return BD_MIN(cores, quota);
}
