/* src/base/resources.h: the memory and CPU time that the system allows this process. Safe from any thread.
 * Each call reads several files of /proc and /sys, so keep them off the path of a request. */
#pragma once

#include <stddef.h>

/* In bytes. Each figure is the least under all of: physical memory; memory.max and memory.high (version 2)
 * or memory.limit_in_bytes (version 1) of the process's cgroup and those above it; RLIMIT_AS; RLIMIT_DATA;
 * and the kernel's commit limit, if it does not overcommit. room <= unused <= limit. */
typedef struct bd_memory_info {
    size_t limit;  /* what the process may use in all */
    size_t unused; /* that, less what it uses itself. Other processes do not change it */
    size_t room;   /* what it can take right now, beside other processes. Reclaimable page cache is room */
    const char *room_limit_name; /* what bounds the room, for messages: "the cgroup's memory limit" */
} bd_memory_info;

bd_memory_info bd_memory_measure(void);

/* The bytes that the process can still map under the last three of those limits, which count a mapping
 * whether or not it is ever touched. SIZE_MAX if none of them applies. May be called before main. */
size_t bd_memory_mappable(void);

/* The tightest CPU quota of the process's cgroup and those above it, in cores rounded up, or INT_MAX. */
int bd_cgroup_cores(void);

/* The same, with `root` put before /proc and /sys. For tests. */
bd_memory_info bd_memory_measure_under(const char *root);
int bd_cgroup_cores_under(const char *root);
