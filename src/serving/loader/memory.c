
#include "base/resources.h"
#include "model/model.h"
#include "serving/loader/loader.h"

enum {
    SHAPE_CACHE_PARTS = 32 /* of max_memory, which all models' shape caches may hold beside it */
};

size_t bd_memory_for_work(void)
{
    bd_memory_info memory = bd_memory_measure();
    size_t promised = bd_caches_unfilled_bytes(), unused = memory.unused - BD_MIN(memory.unused, promised);
    return BD_MAX(unused, memory.limit / 16) / 2;
}

void bd_memory_size_budget(bd_budget *budget, const bd_config *config)
{
    nd_allocator_trim();
    size_t spare = bd_memory_for_work() + budget->usage.used / 2,
           bytes = bd_config_number(config, BD_KEY_MAX_MEMORY);
    budget->usage.limit = bytes ? bytes : spare;
    bd_shape_caches_set_limit(budget->usage.limit / SHAPE_CACHE_PARTS);
    nd_allocator_set_caps(BD_MIN(spare / 2, ND_DEFAULT_CACHE_BYTES), ND_DEFAULT_BLOCK_BYTES);
}
