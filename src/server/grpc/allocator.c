#include "server/grpc/allocator.h"

#include <string.h>

#include "base/util.h"

enum {
    NEST_SIZE = 28 << 10 /* what does not fit comes from malloc */
};

static void *allocate(size_t size, void *nest)
{
    void *block = bd_nest_take(nest, size);
    return block ? block : malloc(BD_MAX(size, 1));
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
    size_t room = bd_nest_room_from(nest, block);
    if (room == 0)
        return realloc(block, size);
    void *moved = malloc(size);
    return moved ? memcpy(moved, block, BD_MIN(size, room)) : NULL;
}

static void release(void *block, void *nest)
{
    if (bd_nest_room_from(nest, block) == 0)
        free(block);
}

nghttp2_session *bd_http2_new_in_nest(bd_nest *nest, const nghttp2_session_callbacks *callbacks,
                                      void *context, const nghttp2_option *options)
{
    if (!bd_nest_map(nest, NEST_SIZE))
        return NULL;
    nghttp2_session *session;
    int result =
        nghttp2_session_server_new3(&session, callbacks, context, options,
                                    &(nghttp2_mem){nest, allocate, release, allocate_zeros, reallocate});
    nest->is_sealed = true;
    return result == 0 ? session : NULL;
}
