#include "core/nn/common/scratch.h"

#include <stdatomic.h>

#include "core/memory/buffer.h"

typedef struct scratch_loop {
    nd_scratch_fn *fn;
    const void *context;
    size_t bytes;
    atomic_bool failed;
    bd_error *err; /* written by the first to fail */
} scratch_loop;

static void run_with_scratch(void *context, int64_t begin, int64_t end)
{
    scratch_loop *loop = context;
    nd_buffer *scratch = NULL;
    bd_error err;
    bool is_done = nd_buffer_new(loop->bytes, &scratch, &err) == BD_OK &&
                   loop->fn(loop->context, begin, end, nd_buffer_data(scratch), &err) == BD_OK;
    if (!is_done && !atomic_exchange(&loop->failed, true))
        *loop->err = err;
    nd_buffer_release(scratch);
}

bd_status nd_parallel_with_scratch(int64_t count, int64_t item_work, size_t scratch_bytes, nd_scratch_fn *fn,
                                   const void *context, bd_error *err)
{
    scratch_loop loop = {fn, context, scratch_bytes, false, err};
    nd_parallel_for(count, item_work, run_with_scratch, &loop);
    return loop.failed ? err->status : BD_OK;
}
