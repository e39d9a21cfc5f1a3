#include "core/memory/buffer.h"

#include <string.h>

#include "base/util.h"
#include "core/memory/block_cache.h"
#include "core/memory/meter.h"

enum {
    MOVED_AT_ONCE = 256 << 10, /* bytes that are resident twice while a buffer moves in scarce memory */
};

/* What a block of a class keeps resident while `bytes` of it are in use. */
static size_t footprint(int size_class, size_t bytes)
{
    size_t capacity = nd_class_bytes(size_class);
    return ND_BLOCK_HEADER + (capacity >= ND_MAPPED_BYTES ? bytes : capacity);
}

/* NULL unless the block was made under this thread's meter. */
static nd_meter *meter_of(const nd_buffer *block)
{
    nd_meter *meter = block->meter_serial ? nd_meter_current() : NULL;
    return meter && meter->serial == block->meter_serial ? meter : NULL;
}

static bd_status out_of_memory(size_t bytes, bd_error *err)
{
    return bd_fail(err, BD_NO_MEMORY, "out of memory for %zu bytes", bytes);
}

/* `counted` bytes of the block's footprint are on this thread's meter already. */
static bd_status take_block(int size_class, size_t bytes, size_t counted, nd_buffer **out, bd_error *err)
{
    if (size_class >= ND_CLASS_COUNT)
        return out_of_memory(bytes, err);
    nd_meter *meter = nd_meter_current();
    size_t more = footprint(size_class, bytes) - counted;
    if (meter && !nd_meter_add(meter, more))
        return out_of_memory(bytes, err);
    nd_buffer *block = nd_block_take(size_class, bytes);
    if (!block) {
        if (meter)
            nd_meter_subtract(meter, more);
        return out_of_memory(bytes, err);
    }
    atomic_init(&block->references, 1);
    block->meter_serial = meter ? meter->serial : 0;
    *out = block;
    return BD_OK;
}

bd_status nd_buffer_new(size_t bytes, nd_buffer **out, bd_error *err)
{
    return take_block(nd_class_of(bytes), bytes, 0, out, err);
}

bool nd_buffer_extend(nd_buffer *buffer, size_t bytes)
{
    if (bytes <= buffer->bytes)
        return true;
    if (buffer->release || buffer->recycle || bytes > nd_class_bytes(buffer->size_class))
        return false;
    nd_meter *meter = meter_of(buffer);
    if (meter && !nd_meter_add(meter, footprint(buffer->size_class, bytes) - nd_buffer_footprint(buffer)))
        return false;
    nd_block_set_bytes(buffer, bytes);
    return true;
}

/* Copies from a buffer that nobody will read again, and gives up its pages on the way. */
static void move_pages(nd_buffer *from, size_t offset, size_t bytes, nd_buffer *to)
{
    nd_block_avoid_huge_pages(to, bytes); /* each would be resident before its source was given up */
    for (size_t done = 0; done < bytes;) {
        size_t part = BD_MIN(bytes - done, MOVED_AT_ONCE);
        memcpy((char *)to->data + done, (char *)from->data + offset + done, part);
        nd_block_drop_pages(from, offset + done - BD_MIN(done, MOVED_AT_ONCE), offset + done + part);
        done += part;
    }
}

bd_status nd_buffer_move(nd_buffer **buffer, size_t offset, size_t kept, size_t bytes, bd_error *err)
{
    nd_buffer *old = *buffer;
    bool is_in_pieces = old->bytes >= ND_MAPPED_BYTES && old->bytes <= bytes && nd_buffer_is_unique(old) &&
                        nd_memory_is_scarce(bytes);
    bool passes_count = is_in_pieces && meter_of(old);
    BD_TRY(take_block(nd_class_of(BD_MAX(bytes, 2 * kept)), bytes,
                      passes_count ? nd_buffer_footprint(old) : 0, buffer, err));
    if (passes_count)
        old->meter_serial = 0;
    if (is_in_pieces) {
        move_pages(old, offset, kept, *buffer);
        nd_block_give_back(old, false);
    } else {
        memcpy((*buffer)->data, (char *)old->data + offset, kept);
        nd_buffer_release(old);
    }
    return BD_OK;
}

bd_status nd_buffer_adopt(void *data, void (*release)(void *data), nd_buffer **out, bd_error *err)
{
    nd_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return bd_no_memory(err);
    *buffer = (nd_buffer){.references = 1, .data = data, .release = release};
    *out = buffer;
    return BD_OK;
}

void *nd_buffer_data(const nd_buffer *buffer)
{
    return buffer->data;
}

size_t nd_buffer_size(const nd_buffer *buffer)
{
    return buffer->bytes;
}

size_t nd_buffer_capacity(const nd_buffer *buffer)
{
    return buffer->release ? 0 : nd_class_bytes(buffer->size_class);
}

size_t nd_buffer_footprint(const nd_buffer *buffer)
{
    return buffer && !buffer->release ? footprint(buffer->size_class, buffer->bytes) : 0;
}

bool nd_buffer_is_unique(const nd_buffer *buffer)
{
    return atomic_load_explicit(&buffer->references, memory_order_acquire) == 1;
}

nd_buffer *nd_buffer_retain(nd_buffer *buffer)
{
    if (buffer)
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

void nd_buffer_release(nd_buffer *buffer)
{
    if (!buffer)
        return;
    if (!nd_buffer_is_unique(buffer) &&
        atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) != 1)
        return;
    if (buffer->release) {
        buffer->release(buffer->data);
        free(buffer);
    } else if (buffer->recycle) {
        buffer->recycle(buffer);
    } else {
        nd_meter *meter = meter_of(buffer);
        if (meter)
            nd_meter_subtract(meter, nd_buffer_footprint(buffer));
        nd_block_give_back(buffer, true);
    }
}
