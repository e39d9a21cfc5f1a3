#include "model/graph/load_memory.h"

#include <pthread.h>

#include "base/resources.h"
#include "base/util.h"
#include "core/memory/allocator.h"

enum {
    MIB = 1 << 20,
    BYTES_BETWEEN_MEASUREMENTS = 16 * MIB,
    /* Stays free, for small allocations and for requests that arrive between two measurements. */
    MARGIN_FRACTION = 16,
    LARGEST_MARGIN = 32 * MIB,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t known_room; /* what may be reserved before the next measurement */
static size_t reservations_left = SIZE_MAX;

static bd_status measure(size_t bytes, bd_error *err)
{
    nd_allocator_trim();
    bd_memory_info memory = bd_memory_measure();
    size_t margin = BD_MIN(memory.limit / MARGIN_FRACTION, LARGEST_MARGIN);
    size_t room = memory.room - BD_MIN(margin, memory.room);
    known_room = 0;
    if (bytes > room)
        return bd_fail(err, BD_NO_MEMORY,
                       "the model does not fit in memory: loading needs at least %zu MiB more, but %s leaves "
                       "%zu MiB beside what is loaded and running",
                       bytes / MIB + (bytes % MIB != 0), memory.room_limit_name, room / MIB);
    known_room = bytes + BD_MIN(room - bytes, BYTES_BETWEEN_MEASUREMENTS);
    return BD_OK;
}

static bd_status reserve(size_t bytes, bd_error *err)
{
    if (bytes > reservations_left)
        return bd_fail(err, BD_TOO_LARGE, "loading takes more memory than it is allowed");
    if (bytes > known_room)
        BD_TRY(measure(bytes, err));
    known_room -= bytes;
    reservations_left -= bytes;
    return BD_OK;
}

bd_status bd_load_reserve(size_t bytes, bd_error *err)
{
    pthread_mutex_lock(&lock);
    bd_status status = reserve(bytes, err);
    pthread_mutex_unlock(&lock);
    return status;
}

bd_status bd_load_reserve_to_pack(size_t bytes, nd_source_use use, bd_error *err)
{
    /* Consuming the weights frees their pages, but not their addresses. */
    size_t resident = nd_packing_bytes(bytes, use);
    bool lacks_addresses = resident < bytes && bd_memory_mappable() < bytes + LARGEST_MARGIN;
    return bd_load_reserve(lacks_addresses ? bytes : resident, err);
}

void bd_load_limit_reservations(size_t bytes)
{
    pthread_mutex_lock(&lock);
    reservations_left = bytes;
    pthread_mutex_unlock(&lock);
}
