/* src/serving/loader/memory.h: how much memory the models leave for work. Safe from any thread. */
#pragma once

#include "config/config.h"

/* What `max_memory = auto` comes to: half of what the limits on this process leave, beyond what it holds. */
size_t bd_memory_for_work(void);

/* Sizes the budget and the caches. It first gives free memory back, which takes too long for a loop. */
void bd_memory_size_budget(bd_budget *budget, const bd_config *config);
