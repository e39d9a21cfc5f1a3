#include "server/grpc/nest.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

enum {
    NEST_SIZE = 28 << 10, /* what does not fit comes from malloc */
    LINE_SIZE = 32,
};

typedef struct bd_packed_line {
    uint32_t offset;
    char bytes[LINE_SIZE];
} bd_packed_line;

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* How much of the nest lies from `pointer` on; 0 if that is outside it. */
static size_t room_from(const bd_nest *nest, const void *pointer)
{
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)nest->pages;
    return offset < nest->used ? nest->used - offset : 0;
}

static void *allocate(size_t size, void *context)
{
    bd_nest *nest = context;
    if (!nest->is_filling || size == 0 || size > nest->size - nest->used)
        return malloc(BD_MAX(size, 1));
    void *block = nest->pages + nest->used;
    nest->used += round_up(size, LINE_SIZE);
    return block;
}

static void *allocate_zeros(size_t count, size_t size, void *nest)
{
    void *block = bd_checked_mul(count, size, &size) ? allocate(size, nest) : NULL;
    return block ? memset(block, 0, size) : NULL;
}

static void *reallocate(void *block, size_t size, void *nest)
{
    if (!block)
        return allocate(size, nest);
    size_t room = room_from(nest, block);
    if (room == 0)
        return realloc(block, size);
    void *moved = malloc(size);
    return moved ? memcpy(moved, block, BD_MIN(size, room)) : NULL;
}

static void release(void *block, void *nest)
{
    if (room_from(nest, block) == 0)
        free(block);
}

nghttp2_session *bd_nest_new_session(bd_nest *nest, const nghttp2_session_callbacks *callbacks, void *context,
                                     const nghttp2_option *options)
{
    nest->size = round_up(NEST_SIZE, (size_t)getpagesize());
    void *pages = mmap(NULL, nest->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, nest->size, MADV_NOHUGEPAGE); /* or one busy nest would fill its packed neighbours again */
    nest->pages = pages;
    nest->is_filling = true;
    nghttp2_session *session;
    int result =
        nghttp2_session_server_new3(&session, callbacks, context, options,
                                    &(nghttp2_mem){nest, allocate, release, allocate_zeros, reallocate});
    nest->is_filling = false;
    return result == 0 ? session : NULL;
}

static bool is_blank(const char *line)
{
    return memcmp(line, (char[LINE_SIZE]){0}, LINE_SIZE) == 0;
}

void bd_nest_pack(bd_nest *nest, void *spent, size_t spent_size)
{
    if (spent_size && spent_size <= room_from(nest, spent))
        memset(spent, 0, spent_size);
    size_t count = 0;
    for (size_t offset = 0; offset < nest->used; offset += LINE_SIZE)
        count += !is_blank(nest->pages + offset);
    if (count == 0 || !(nest->packed = malloc(count * sizeof *nest->packed)))
        return;
    for (uint32_t offset = 0; offset < nest->used; offset += LINE_SIZE) {
        if (is_blank(nest->pages + offset))
            continue;
        bd_packed_line *line = &nest->packed[nest->packed_count++];
        line->offset = offset;
        memcpy(line->bytes, nest->pages + offset, LINE_SIZE);
    }
    madvise(nest->pages, nest->size, MADV_DONTNEED);
}

void bd_nest_unpack(bd_nest *nest)
{
    for (size_t i = 0; i < nest->packed_count; i++)
        memcpy(nest->pages + nest->packed[i].offset, nest->packed[i].bytes, LINE_SIZE);
    free(BD_TAKE(nest->packed));
    nest->packed_count = 0;
}

void bd_nest_release(bd_nest *nest)
{
    if (nest->pages)
        munmap(nest->pages, nest->size);
}
