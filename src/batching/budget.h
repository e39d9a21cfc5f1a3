/* src/batching/budget.h: the bytes that work in flight may hold. Safe from any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Begins as {.limit = bytes}; SIZE_MAX is no limit. Queues count the inputs of waiting requests and
 * the memory of running batches. Whoever holds bodies and replies counts those. */
typedef struct bd_budget {
    atomic_size_t limit, used;
} bd_budget;

/* Counts `bytes` if they fit. BD_OVERLOADED if they do not now, BD_TOO_LARGE if they never could. */
BD_MUST_USE bd_status bd_budget_reserve(bd_budget *budget, size_t bytes, bd_error *err);

/* Its two halves: the attempt, and the reason why `bytes` did not fit. */
BD_MUST_USE bool bd_budget_try(bd_budget *budget, size_t bytes);
bd_status bd_budget_refuse(const bd_budget *budget, size_t bytes, bd_error *err);

/* Counts bytes that are already spent or promised, even past the limit. */
void bd_budget_charge(bd_budget *budget, size_t bytes);

void bd_budget_release(bd_budget *budget, size_t bytes);
