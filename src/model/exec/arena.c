#include "model/exec/arena.h"

#include <stdint.h>
#include <string.h>

enum {
    MAX_SLACK = 8, /* a small value must not take a large buffer that the next large value needs */
    FREE_SPARE_BYTES = 1 << 20, /* may lie idle whatever the plan foresaw */
};

static nd_buffer *remove_spare(bd_arena *arena, size_t index)
{
    nd_buffer *spare = arena->spares[index];
    memmove(&arena->spares[index], &arena->spares[index + 1], (--arena->count - index) * sizeof(nd_buffer *));
    arena->spare_bytes -= nd_buffer_size(spare);
    return spare;
}

bd_status bd_arena_take(bd_arena *arena, size_t bytes, size_t room, nd_buffer **out, nd_context *ctx)
{
    size_t best = arena->count, best_capacity = SIZE_MAX;
    for (size_t i = 0; i < arena->count; i++) {
        size_t capacity = nd_buffer_capacity(arena->spares[i]);
        if (capacity >= bytes && capacity / MAX_SLACK <= bytes && capacity <= best_capacity) {
            best = i;
            best_capacity = capacity;
        }
    }
    if (best < arena->count) {
        nd_buffer *spare = remove_spare(arena, best);
        if (nd_buffer_extend(spare, bytes)) {
            *out = spare;
            return BD_OK;
        }
        nd_buffer_release(spare);
    }
    /* Values that only grow, as a DenseNet's do, would leave behind one buffer after another. */
    while (arena->spare_bytes > FREE_SPARE_BYTES && arena->spare_bytes > room)
        nd_buffer_release(remove_spare(arena, 0));
    return nd_buffer_place(bytes, out, ctx);
}

void bd_arena_give(bd_arena *arena, nd_buffer *buffer)
{
    if (!buffer || arena->keeps_nothing || !nd_buffer_is_unique(buffer)) {
        nd_buffer_release(buffer);
        return;
    }
    if (arena->count == BD_ARENA_SPARES)
        nd_buffer_release(remove_spare(arena, 0));
    arena->spares[arena->count++] = buffer;
    arena->spare_bytes += nd_buffer_size(buffer);
}

void bd_arena_release(bd_arena *arena)
{
    while (arena->count > 0)
        nd_buffer_release(remove_spare(arena, arena->count - 1));
}
