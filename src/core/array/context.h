/* src/core/array/context.h: what an op or an operator runs with. It belongs to one thread. */
#pragma once

#include <stdatomic.h>

#include "core/array/array.h"
#include "core/threads/yield.h"

/* Where one request's random numbers come from. */
typedef struct nd_random_source {
    bool has_seed;
    uint64_t seed;
    uint64_t place; /* differs for each random step of its run, and for each turn of the loops around that */
} nd_random_source;

/* What a request brings to a run beside its inputs. */
typedef struct nd_caller {
    const atomic_bool *is_cancelled; /* may be NULL */
    nd_random_source random;
} nd_caller;

/* What one request may still use, so that no input can make it run or grow without limit. */
typedef struct nd_allowance {
    size_t bytes;        /* the most that its values may hold at once */
    uint64_t steps;      /* steps that subgraphs may still run for it; each call counts them down */
    double work;         /* operations that it may still take; counted down likewise */
    uint64_t step_limit; /* what `steps` began as, for messages */
    double spent_work;   /* what has been counted off `work`, for messages */
    nd_random_source random;
} nd_allowance;

struct nd_context {
    bd_error *err;
    nd_stream *stream; /* where ops run, and where new arrays and scratch lie. NULL for the host */
    /* Both are NULL unless the work is for one request alone. */
    nd_allowance *allowance;
    const atomic_bool *is_cancelled; /* set by another thread once nobody wants the answer */
};

/* A context on the host, which lives until the end of the block. */
#define ND_HOST(error) (&(nd_context){.err = (error)})

/* Also a yield point. */
static inline bd_status nd_check_cancelled(const nd_context *ctx)
{
    nd_yield();
    if (ctx->is_cancelled && atomic_load_explicit(ctx->is_cancelled, memory_order_relaxed))
        return bd_fail(ctx->err, BD_CANCELLED, "the client left while the request ran");
    return BD_OK;
}
