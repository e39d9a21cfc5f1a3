/* src/core/profiler/record.h: counts and times ops, and finds NaN and infinity. Safe from any thread.
 * snapshot.h reads the figures. */
#pragma once

#include <stdatomic.h>

#include "core/array/context.h"
#include "core/array/view.h"

typedef enum nd_profiler_mode {
    ND_PROFILER_DISABLED,
    ND_PROFILER_OPERATIONS, /* counts, times and penalties of ops */
    ND_PROFILER_METHODS,    /* time per call site */
    ND_PROFILER_ALL,        /* both */
    ND_PROFILER_NAN_PANIC,
    ND_PROFILER_INF_PANIC,
    ND_PROFILER_ANY_PANIC,
    ND_PROFILER_MODE_COUNT,
} nd_profiler_mode;

/* "disabled", "operations", "methods", "all", "nan_panic", "inf_panic" and "any_panic". */
extern const char *const nd_profiler_mode_names[ND_PROFILER_MODE_COUNT];

void nd_profiler_set_mode(nd_profiler_mode mode);

static inline nd_profiler_mode nd_profiler_get_mode(void)
{
    extern _Atomic nd_profiler_mode nd_profiler_current_mode;
    return atomic_load_explicit(&nd_profiler_current_mode, memory_order_relaxed);
}

static inline bool nd_profiler_is_on(void)
{
    return __builtin_expect(nd_profiler_get_mode() != ND_PROFILER_DISABLED, 0);
}

static inline bool nd_profiler_panics(void)
{
    return nd_profiler_get_mode() >= ND_PROFILER_NAN_PANIC;
}

/* Clears every figure and keeps the mode. */
void nd_profiler_reset(void);

/* How many of a's values the current mode objects to: 0 unless it panics and a holds floats. */
int64_t nd_panic_count(const nd_array *a, nd_stream *stream);

/* What it objects to, for messages: "NaN", "infinite" or "NaN or infinite". */
const char *nd_panic_kind(void);

/* A call site: the graph node that this thread's ops run for. Inside one, a panic mode fails no op:
 * the caller scans with nd_panic_count, since it knows whose values they are. Sites may nest. */
typedef struct nd_site {
    const char *model, *node, *op; /* set by the caller; borrowed until nd_site_leave */
    struct nd_site *outer;         /* the rest is the profiler's */
    uint64_t started_ns, inner_ns;
} nd_site;

/* Enter only if nd_profiler_is_on, and leave whatever the mode is by then. The step served `members`
 * requests with `calls` calls of its operator. `flops` is 0 but for products and convolutions. */
void nd_site_enter(nd_site *site);
void nd_site_leave(nd_site *site, nd_stream *stream, double flops, uint64_t members, uint64_t calls);

/* What a thread was in the middle of when it yielded. */
typedef struct nd_profiler_pause {
    nd_site *site;
    int depth;
    uint64_t clock_ns;
} nd_profiler_pause;

/* The ops that this thread runs between these are counted on their own, and their time is not that of the
 * ops and sites that it is inside. */
nd_profiler_pause nd_profiler_suspend(void);
void nd_profiler_resume(const nd_profiler_pause *pause);

/* One invocation. Whatever does not apply is left out. */
typedef struct nd_invocation {
    const char *family, *name; /* string literals */
    const nd_array *in[3];
    const nd_array *list; /* further inputs */
    size_t list_count;
    const nd_array *out;
    nd_axes axes;    /* of in[0], for an op along axes */
    bool is_product; /* counted by its order string */
} nd_invocation;

/* Yields the status of `call`, a bd_status expression, and counts it as one invocation however many
 * ops it uses. The remaining arguments initialise an nd_invocation, and cost nothing while disabled:
 *     return ND_PROFILED(convolve(x, out, ctx), ctx, "nn", "conv", .in = {x}, .out = out); */
#define ND_PROFILED(call, ctx, ...)                                                                          \
    ({                                                                                                       \
        uint64_t started_ = nd_profiler_is_on() ? nd_invocation_begin() : 0;                                 \
        bd_status status_ = (call);                                                                          \
        started_ ? nd_invocation_end(&(nd_invocation){__VA_ARGS__}, started_, status_, (ctx)) : status_;     \
    })

/* The same for work that is no request's: the ops inside it are neither counted nor made to panic. */
#define ND_UNPROFILED(call)                                                                                  \
    ({                                                                                                       \
        uint64_t started_ = nd_invocation_begin();                                                           \
        bd_status status_ = (call);                                                                          \
        nd_invocation_end(NULL, started_, status_, NULL);                                                    \
        status_;                                                                                             \
    })

/* The two halves of those. With a NULL ctx, as for a kernel that cannot fail, nothing panics. */
uint64_t nd_invocation_begin(void);
bd_status nd_invocation_end(const nd_invocation *invocation, uint64_t started_ns, bd_status status,
                            nd_context *ctx);
