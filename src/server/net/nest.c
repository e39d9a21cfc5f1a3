#include "server/net/nest.h"

#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"

/* Packed, it is a series of runs: a count of zeros, a count of the bytes that follow those, and the bytes. */
enum {
    RUN_HEAD_SIZE = 2
};

bool bd_nest_map(bd_nest *nest, size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    madvise(pages, size, MADV_NOHUGEPAGE); /* or one busy nest would fill its packed neighbours again */
    *nest = (bd_nest){.pages = pages, .size = (uint32_t)size};
    return true;
}

void *bd_nest_take(bd_nest *nest, size_t size)
{
    size_t start = (nest->used + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    if (nest->is_sealed || size == 0 || start > nest->size || size > nest->size - start)
        return NULL;
    nest->used = (uint32_t)(start + size);
    return nest->pages + start;
}

size_t bd_nest_room_from(const bd_nest *nest, const void *pointer)
{
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)nest->pages;
    return offset < nest->used ? nest->used - offset : 0;
}

static size_t count_zeros(const uint8_t *bytes, size_t size)
{
    size_t count = 0;
    while (count < BD_MIN(size, UINT8_MAX) && bytes[count] == 0)
        count++;
    return count;
}

/* Up to the next zeros that are worth a run of their own. */
static size_t count_kept(const uint8_t *bytes, size_t size)
{
    size_t count = 0;
    while (count < BD_MIN(size, UINT8_MAX) && (bytes[count] || (count + 1 < size && bytes[count + 1])))
        count++;
    return count;
}

/* Returns their size. `out` may be NULL. */
static size_t write_runs(const bd_nest *nest, uint8_t *out)
{
    size_t size = 0;
    for (size_t offset = 0; offset < nest->used;) {
        size_t zeros = count_zeros(nest->pages + offset, nest->used - offset);
        offset += zeros;
        size_t kept = count_kept(nest->pages + offset, nest->used - offset);
        if (out) {
            out[size] = (uint8_t)zeros;
            out[size + 1] = (uint8_t)kept;
            memcpy(out + size + RUN_HEAD_SIZE, nest->pages + offset, kept);
        }
        offset += kept;
        size += RUN_HEAD_SIZE + kept;
    }
    return size;
}

void bd_nest_pack(bd_nest *nest)
{
    size_t size = nest->packed ? 0 : write_runs(nest, NULL);
    if (size == 0 || !(nest->packed = malloc(size)))
        return;
    write_runs(nest, nest->packed);
    madvise(nest->pages, nest->size, MADV_DONTNEED);
}

void bd_nest_unpack(bd_nest *nest)
{
    if (!nest->packed)
        return;
    const uint8_t *run = nest->packed;
    for (size_t offset = 0; offset < nest->used; run += RUN_HEAD_SIZE + run[1]) {
        offset += run[0];
        memcpy(nest->pages + offset, run + RUN_HEAD_SIZE, run[1]);
        offset += run[1];
    }
    explicit_bzero(nest->packed, (size_t)(run - nest->packed)); /* it may hold keys */
    free(BD_TAKE(nest->packed));
}

void bd_nest_release(bd_nest *nest)
{
    if (nest->pages)
        munmap(nest->pages, nest->size);
}
