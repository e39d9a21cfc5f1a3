/* src/core/memory/block.h: what the host's allocator and the devices' have in common. Private to core. */
#pragma once

#include <stdatomic.h>

#include "core/memory/allocator.h"
#include "core/memory/buffer.h"

enum {
    ND_LARGEST_POWER = 46,
    ND_CLASS_COUNT = 4 * (ND_LARGEST_POWER - 7),
};

struct nd_buffer {
    atomic_size_t references;
    void *data;
    size_t bytes;         /* in use */
    size_t touched_bytes; /* of a mapped block: how far its pages may be resident */
    int size_class;       /* unused if adopted */
    union {
        uint32_t meter_serial; /* in use: of the meter that counts it, or 0 */
        uint32_t last_sweep;   /* cached: how many sweeps there had been when it was given back */
    };
    void (*release)(void *data);       /* NULL unless adopted */
    nd_buffer *next;                   /* while cached */
    void (*recycle)(nd_buffer *block); /* NULL unless it goes back to a device's heap */
};

/* Classes are 64, 128, 192 and 256 bytes, and from there four to each doubling. */
static inline int nd_class_of(size_t bytes)
{
    if (bytes <= 256)
        return bytes ? (int)((bytes - 1) / 64) : 0;
    int power = 63 - __builtin_clzll(bytes - 1);
    return 4 * (power - 8) + (int)((bytes - 1) >> (power - 2));
}

static inline size_t nd_class_bytes(int size_class)
{
    if (size_class < 4)
        return (size_t)(size_class + 1) * 64;
    return (size_t)(5 + size_class % 4) << (5 + size_class / 4);
}

/* As allocator.h sets them. */
extern struct nd_cache_settings {
    _Atomic nd_allocation model;
    atomic_size_t cache_cap, block_cap;
    void (*_Atomic trim_devices)(void); /* empties their caches; set when the first is opened */
} nd_cache_settings;
