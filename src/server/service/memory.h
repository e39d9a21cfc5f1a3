/* src/server/service/memory.h: what `max_memory = auto` comes to. */
#pragma once

#include <stddef.h>

/* The least of the machine's memory and the limits of this process's cgroup and those above it.
 * `root` is put before /proc and /sys, and is "" but in tests. */
size_t bd_memory_limit(const char *root);

/* Half of what that limit leaves, beyond what the process holds now. */
size_t bd_memory_for_work(void);
