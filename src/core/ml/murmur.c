#include "core/ml/murmur.h"

#include <string.h>

static uint32_t rotate_left(uint32_t x, int bits)
{
    return x << bits | x >> (32 - bits);
}

/* Up to four bytes, as a little-endian word. */
static uint32_t scrambled(const char *bytes, size_t size)
{
    uint32_t word = 0;
    memcpy(&word, bytes, size);
    return rotate_left(word * 0xcc9e2d51U, 15) * 0x1b873593U;
}

uint32_t nd_murmur3(const void *bytes, size_t size, uint32_t seed)
{
    uint32_t hash = seed;
    size_t at = 0;
    for (; size - at >= 4; at += 4)
        hash = rotate_left(hash ^ scrambled((const char *)bytes + at, 4), 13) * 5 + 0xe6546b64U;
    if (at < size)
        hash ^= scrambled((const char *)bytes + at, size - at);
    hash ^= (uint32_t)size;
    hash = (hash ^ hash >> 16) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    return hash ^ hash >> 16;
}
