/* src/server/service/memory.h: what `max_memory = auto` comes to. */
#pragma once

#include <stddef.h>

/* Half of what the limits on this process leave, beyond what it holds now. */
size_t bd_memory_for_work(void);
