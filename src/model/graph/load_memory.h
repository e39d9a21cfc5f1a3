/* src/model/graph/load_memory.h: keeps a load within the memory that the process may use. Safe from any
 * thread. */
#pragma once

#include "core/nn/weights/weights.h"

/* Call before a load allocates about `bytes`. BD_NO_MEMORY if they do not fit beside all that the process
 * holds. Nothing is given back: the room is measured again every few megabytes, which counts whatever was
 * freed and whatever requests have taken meanwhile. Each measurement first empties the allocator's cache,
 * where weights that have been packed would otherwise stay. */
BD_MUST_USE bd_status bd_load_reserve(size_t bytes, bd_error *err);

/* The same, before weights are packed into `bytes`. */
BD_MUST_USE bd_status bd_load_reserve_to_pack(size_t bytes, nd_source_use use, bd_error *err);

/* For fuzzers: from here on, loads may reserve this much in all. */
void bd_load_limit_reservations(size_t bytes);
