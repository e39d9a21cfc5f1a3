/* The caching allocator of a device's memory, and of the pinned memory that serves
 * it. */
#include "base/log.h"
#include "base/util.h"
#include "core/device/state.h"

/* Batches vary in size, and a block up to twice as large costs far less than a call to the driver. */
enum {
    SPARE_CLASSES = 4
};

static bool is_reused(bool is_pinned)
{
    nd_allocation model = nd_cache_settings.model;
    return model == ND_CACHE_ALL || (model == ND_CACHE_HOST && is_pinned);
}

static void push(nd_buffer **list, nd_buffer *block)
{
    block->next = *list;
    *list = block;
}

static void return_to_module(nd_buffer *block)
{
    nd_device *device = nd_heap_block_of(block)->device;
    bd_error err;
    bd_status status = device->backend->free(device->index, nd_heap_block_of(block)->is_pinned,
                                             nd_raw_address(block->data), &err);
    if (nd_device_check(device, status, &err) != BD_OK && !device->is_lost)
        bd_log(BD_LOG_WARNING, "%s cannot free memory: %s", device->name, err.message);
    free(block);
}

/* With the lock held, and a cache that is not empty. */
static nd_buffer *take_oldest(nd_device *device)
{
    nd_buffer **oldest = NULL;
    for (int i = 0; i < 2 * ND_CLASS_COUNT; i++)
        for (nd_buffer **link = &device->cached[i % 2][i / 2]; *link; link = &(*link)->next)
            oldest = !oldest || nd_heap_block_of(*link)->shelved_at < nd_heap_block_of(*oldest)->shelved_at
                         ? link
                         : oldest;
    nd_buffer *block = *oldest; /* NOLINT(clang-analyzer-core.NullDereference) */
    *oldest = block->next;
    device->stats.cached_bytes -= nd_class_bytes(block->size_class);
    return block;
}

/* Frees the blocks that have lain longest, so that sizes that no longer occur make way for those that do. */
static void shrink_cache(nd_device *device, size_t most_bytes)
{
    nd_buffer *evicted = NULL;
    pthread_mutex_lock(&device->lock);
    while (device->stats.cached_bytes > most_bytes)
        push(&evicted, take_oldest(device));
    pthread_mutex_unlock(&device->lock);
    for (nd_buffer *next; evicted; evicted = next) {
        next = evicted->next;
        return_to_module(evicted);
    }
}

/* For a block that no work uses. */
static void shelve(nd_buffer *block)
{
    nd_device *device = nd_heap_block_of(block)->device;
    size_t capacity = nd_class_bytes(block->size_class), cap = nd_cache_settings.cache_cap;
    if (!is_reused(nd_heap_block_of(block)->is_pinned) || capacity > nd_cache_settings.block_cap ||
        capacity > cap) {
        return_to_module(block);
        return;
    }
    pthread_mutex_lock(&device->lock);
    nd_heap_block_of(block)->shelved_at = device->shelvings++;
    push(&device->cached[nd_heap_block_of(block)->is_pinned][block->size_class], block);
    device->stats.cached_bytes += capacity;
    pthread_mutex_unlock(&device->lock);
    shrink_cache(device, cap);
}

void nd_heaps_trim(void)
{
    for (nd_device *device = nd_device_next(NULL); device; device = nd_device_next(device))
        shrink_cache(device, 0);
}

void nd_heap_drain(nd_stream *stream)
{
    bd_error err;
    nd_stream_check(stream, stream->device->backend->wait(stream->handle, &err), &err);
    stream->retired_bytes = 0;
    for (nd_buffer *block = BD_TAKE(stream->retired), *next; block; block = next) {
        next = block->next;
        shelve(block);
    }
}

void nd_heap_retire_held(nd_stream *stream)
{
    for (nd_buffer *block = BD_TAKE(stream->held), *next; block; block = next) {
        next = block->next;
        push(&stream->retired, block);
        stream->retired_bytes += nd_class_bytes(block->size_class);
    }
    if (stream->retired && (!is_reused(false) || stream->retired_bytes > nd_cache_settings.cache_cap))
        nd_heap_drain(stream);
}

static void recycle(nd_buffer *block)
{
    nd_device *device = nd_heap_block_of(block)->device;
    pthread_mutex_lock(&device->lock);
    device->stats.live_blocks--;
    device->stats.live_bytes -= block->bytes;
    pthread_mutex_unlock(&device->lock);

    nd_stream *stream = nd_heap_block_of(block)->stream;
    if (!stream || stream->closings != nd_heap_block_of(block)->closings) {
        shelve(block);
        return;
    }
    push(&stream->held, block);
    if (stream->job_count == 0)
        nd_heap_retire_held(stream);
}

/* Whatever the stream does with it next comes after the work that still uses it. */
static nd_buffer *take_retired(nd_stream *stream, int size_class)
{
    nd_buffer **best = NULL;
    for (nd_buffer **link = &stream->retired; *link; link = &(*link)->next) {
        int spare = (*link)->size_class - size_class;
        if (spare >= 0 && spare <= SPARE_CLASSES && (!best || (*link)->size_class < (*best)->size_class))
            best = link;
    }
    if (!best)
        return NULL;
    nd_buffer *block = *best;
    *best = block->next;
    stream->retired_bytes -= nd_class_bytes(block->size_class);
    return block;
}

static nd_buffer *take_cached(nd_device *device, bool is_pinned, int size_class)
{
    nd_buffer **shelf = &device->cached[is_pinned][size_class];
    pthread_mutex_lock(&device->lock);
    for (int larger = 1; !*shelf && larger <= SPARE_CLASSES && size_class + larger < ND_CLASS_COUNT; larger++)
        shelf++;
    nd_buffer *block = *shelf;
    if (block) {
        *shelf = block->next;
        device->stats.cached_bytes -= nd_class_bytes(block->size_class);
    }
    pthread_mutex_unlock(&device->lock);
    return block;
}

static bd_status take_new(nd_stream *stream, bool is_pinned, int size_class, nd_buffer **out, bd_error *err)
{
    nd_device *device = stream->device;
    BD_AUTO_FREE nd_heap_block *block = malloc(sizeof *block);
    if (!block)
        return bd_no_memory(err);
    void *address;
    size_t capacity = nd_class_bytes(size_class);
    bd_status status = device->backend->allocate(device->index, is_pinned, capacity, &address, err);
    if (status == BD_NO_MEMORY) {
        nd_heap_drain(stream);
        shrink_cache(device, 0);
        status = device->backend->allocate(device->index, is_pinned, capacity, &address, err);
    }
    BD_TRY(nd_device_check(device, status, err));
    if (!is_pinned)
        address = (void *)((uintptr_t)address | ND_DEVICE_BIT); /* NOLINT(performance-no-int-to-ptr) */
    *block =
        (nd_heap_block){{.data = address, .size_class = size_class, .recycle = recycle}, device, is_pinned};
    *out = &BD_TAKE(block)->buffer;
    return BD_OK;
}

bd_status nd_heap_allocate(nd_stream *stream, bool is_pinned, size_t bytes, nd_buffer **out, bd_error *err)
{
    nd_device *device = stream->device;
    int size_class = nd_class_of(bytes);
    if (size_class >= ND_CLASS_COUNT)
        return bd_fail(err, BD_NO_MEMORY, "%s is out of memory for %zu bytes", device->name, bytes);
    nd_buffer *block = is_pinned ? NULL : take_retired(stream, size_class);
    if (!block)
        block = take_cached(device, is_pinned, size_class);
    bool is_hit = block;
    if (!block)
        BD_TRY(take_new(stream, is_pinned, size_class, &block, err));

    pthread_mutex_lock(&device->lock);
    device->stats.hits += is_hit;
    device->stats.misses += !is_hit;
    device->stats.live_blocks++;
    device->stats.live_bytes += bytes;
    pthread_mutex_unlock(&device->lock);
    atomic_init(&block->references, 1);
    block->bytes = bytes;
    nd_heap_block_of(block)->stream = stream;
    nd_heap_block_of(block)->closings = stream->closings;
    *out = block;
    return BD_OK;
}

bd_status nd_buffer_place(size_t bytes, nd_buffer **out, nd_context *ctx)
{
    return ctx->stream ? nd_heap_allocate(ctx->stream, false, bytes, out, ctx->err)
                       : nd_buffer_new(bytes, out, ctx->err);
}

nd_allocator_stats nd_device_read_stats(nd_device *device)
{
    pthread_mutex_lock(&device->lock);
    nd_allocator_stats stats = device->stats;
    pthread_mutex_unlock(&device->lock);
    return stats;
}
