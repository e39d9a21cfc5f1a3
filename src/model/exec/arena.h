/* src/model/exec/arena.h: one run's memory. A value that dies leaves its buffer to the next value
 * that fits, while it is still in the processor's cache. */
#pragma once

#include "core/device/device.h"

enum {
    BD_ARENA_SPARES = 8
};

/* Starts as all zeros. */
typedef struct bd_arena {
    nd_buffer *spares[BD_ARENA_SPARES]; /* oldest first */
    size_t count, spare_bytes;
    /* When memory is short, and on a device, whose allocator knows when a block is safe to use again. */
    bool keeps_nothing;
} bd_arena;

/* If no spare buffer fits, it keeps no more than `room` bytes of them beside the new one. */
BD_MUST_USE bd_status bd_arena_take(bd_arena *arena, size_t bytes, size_t room, nd_buffer **out,
                                    nd_context *ctx);

/* Takes over the caller's reference. Accepts NULL. */
void bd_arena_give(bd_arena *arena, nd_buffer *buffer);

void bd_arena_release(bd_arena *arena);
