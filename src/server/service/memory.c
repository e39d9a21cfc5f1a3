#include "server/service/memory.h"

#include "base/resources.h"
#include "base/util.h"

size_t bd_memory_for_work(void)
{
    bd_memory_info memory = bd_memory_measure();
    return BD_MAX(memory.unused, memory.limit / 16) / 2;
}
