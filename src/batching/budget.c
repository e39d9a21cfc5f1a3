#include "batching/budget.h"

bool bd_budget_try(bd_budget *budget, size_t bytes)
{
    size_t limit = budget->limit, used = budget->used;
    do {
        if (bytes > limit || used > limit - bytes)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    return true;
}

bd_status bd_budget_refuse(const bd_budget *budget, size_t bytes, bd_error *err)
{
    size_t limit = budget->limit;
    if (bytes > limit)
        return bd_fail(err, BD_TOO_LARGE, "the request needs %zu bytes of memory, but max_memory is %zu",
                       bytes, limit);
    return bd_fail(err, BD_OVERLOADED,
                   "the server is busy: the request needs %zu bytes, and work in flight holds %zu of the %zu "
                   "that max_memory allows",
                   bytes, atomic_load(&budget->used), limit);
}

bd_status bd_budget_reserve(bd_budget *budget, size_t bytes, bd_error *err)
{
    return bd_budget_try(budget, bytes) ? BD_OK : bd_budget_refuse(budget, bytes, err);
}

void bd_budget_charge(bd_budget *budget, size_t bytes)
{
    budget->used += bytes;
}

void bd_budget_release(bd_budget *budget, size_t bytes)
{
    budget->used -= bytes;
}
