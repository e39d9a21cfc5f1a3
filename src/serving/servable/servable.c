#include "serving/servable/servable.h"

#include "model/model.h"

/* Whether a servable serves this task, and none before it. */
static bool is_first_task(const bd_version *version, bd_task task)
{
    for (bd_task earlier = 0; earlier < task; earlier++)
        if (version->servables[earlier] == version->servables[task])
            return false;
    return version->servables[task];
}

uint64_t bd_version_bytes(const bd_version *version)
{
    uint64_t bytes = bd_version_infer(version) ? bd_cache_limit(bd_version_infer(version)->cache) : 0;
    for (bd_task task = 0; task < BD_TASK_COUNT; task++)
        bytes += is_first_task(version, task) ? version->servables[task]->resident_bytes : 0;
    return bytes;
}

static void drop(bd_version *version, uint64_t amount)
{
    if (!version || atomic_fetch_sub(&version->references, amount) > amount)
        return;
    uint64_t bytes = bd_version_bytes(version); /* 0 if it never served */
    bool has_device = bd_version_infer(version) && bd_version_infer(version)->device;
    for (bd_task task = BD_TASK_COUNT; task-- > 0;)
        if (is_first_task(version, task))
            version->servables[task]->kind->free(version->servables[task]);
    free(version);
    if (!bytes || has_device || bytes >= BD_BYTES_WORTH_TRIMMING)
        nd_allocator_trim(); /* or the cache would keep the weights */
}

void bd_version_unref(bd_version *version)
{
    drop(version, 1);
}

void bd_version_unlist(bd_version *version)
{
    drop(version, BD_LISTING);
}

bool bd_version_unref_unless_last(bd_version *version)
{
    uint64_t count = version->references;
    while (count > 1 && !atomic_compare_exchange_weak(&version->references, &count, count - 1))
        continue;
    return count > 1;
}
