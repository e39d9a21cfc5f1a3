/* src/serving/format/bytes.h: a growing run of bytes in memory from the caching allocator. */
#pragma once

#include "base/text.h"
#include "core/array/dtype.h"
#include "core/memory/buffer.h"

/* All zeros is empty. After an allocation fails nothing more is added, so check once, at the end. */
typedef struct bd_bytes {
    char *data;
    size_t size, capacity;
    nd_buffer *buffer;
    bool has_failed;
} bd_bytes;

/* An empty one that borrows an array, and takes memory only once it has outgrown that. */
#define BD_BYTES_IN(array) ((bd_bytes){.data = (array), .capacity = sizeof(array)})

/* The slow half of bd_bytes_room. */
char *bd_bytes_grow(bd_bytes *bytes, size_t more);

/* Where `more` bytes may be written, or NULL. The caller adds what it wrote to bytes->size. */
static inline char *bd_bytes_room(bd_bytes *bytes, size_t more)
{
    return more < bytes->capacity - bytes->size ? bytes->data + bytes->size : bd_bytes_grow(bytes, more);
}

static inline void bd_bytes_add(bd_bytes *bytes, const void *data, size_t size)
{
    char *room = size ? bd_bytes_room(bytes, size) : NULL;
    if (room) {
        memcpy(room, data, size);
        bytes->size += size;
    }
}

static inline void bd_bytes_text(bd_bytes *bytes, const char *text)
{
    bd_bytes_add(bytes, text, strlen(text));
}

static inline nd_string bd_view(const bd_bytes *bytes)
{
    return (nd_string){bytes->data, bytes->size};
}

void bd_bytes_unsigned(bd_bytes *bytes, uint64_t value);
void bd_bytes_signed(bd_bytes *bytes, int64_t value);

/* As printf, and as slow. */
void bd_bytes_format(bd_bytes *bytes, const char *format, ...) BD_PRINTF(2, 3);

/* Leaves it empty. */
void bd_bytes_release(bd_bytes *bytes);

/* `BD_AUTO_BYTES text = {0};` is released when it leaves scope. */
#define BD_AUTO_BYTES __attribute__((cleanup(bd_bytes_release))) bd_bytes
