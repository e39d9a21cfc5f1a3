/* src/core/threads/cpu_count.h: the CPU quota of the process's cgroup. */
#pragma once

/* The tightest quota of the cgroups in `membership` (a file like /proc/self/cgroup) and of their
 * parents, v1 or v2, in cores rounded up; INT_MAX if there is none. `mount` is like /sys/fs/cgroup. */
int nd_cgroup_cores(const char *membership, const char *mount);
