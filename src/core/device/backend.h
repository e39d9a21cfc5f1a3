/* src/core/device/backend.h: what passes between core and a device's module, which is loaded at run time and
 * links no copy of core. C and C++. The rest of batchd uses device.h.
 *
 * Core checks shapes, types and overlaps, brings host operands to the device, and caches memory. The module
 * queues work. Every address here is the device's own unless it is called `host` or `pinned`.
 * A call fails with BD_NO_MEMORY if the device is still usable and freeing memory may help, with
 * BD_UNAVAILABLE if the device is lost, and otherwise with BD_UNSUPPORTED or BD_INTERNAL. */
#pragma once

#include "core/array/view.h"
#include "core/device/parameters.h"

enum {
    ND_BACKEND_VERSION = 5, /* goes up with any change to this file or to the types that it uses */
    ND_JOB_OPERANDS = 8,
    ND_DEVICE_NAME_SIZE = 256,
};

/* Each comment lists the operands that follow the output, which is operand 0. One in brackets may be absent:
 * all zeros. The output is not empty, and no operand holds strings. */
typedef enum nd_job_kind {
    /* Element-wise, on any strides. Every operand has the output's shape, with strides of 0 where it repeats.
     * An input is the very same view as the output, or apart from it. If its data is NULL, it is one number,
     * whose bytes begin numbers[its index]. */
    ND_JOB_CAST,   /* x. As nd_cast, or between equal types a copy of the bits */
    ND_JOB_UNARY,  /* x. `op` is an nd_unary_op, with alpha and beta, and x has a type that functions.h lists
                    */
    ND_JOB_BINARY, /* x, y, of one type. `op` is an nd_binary_op */
    ND_JOB_CLIP,   /* x, low, high */
    ND_JOB_WHERE,  /* condition, x, y */

    /* Along `axes`, as in core/ops/reduce.h, on any strides. The output has x's rank, with an extent of 1 on
     * those axes, and is apart from the inputs, which may be empty. */
    ND_JOB_REDUCE,     /* x. `op` is an nd_reduce_op */
    ND_JOB_ARG_REDUCE, /* x. `op` is an nd_arg_op */
    ND_JOB_PAIR,       /* x, y. `op` is an nd_pair_op */

    /* Along the one axis in `axes`, on any strides. x is the very same view as the output, or apart. */
    ND_JOB_SOFTMAX, /* x. `op` is an nd_softmax_op */
    ND_JOB_CUMSUM,  /* x. `op` is a set of ND_CUMSUM_ flags */

    /* As in core/ops/index.h, all dense. A bad index reports a fault, and what it would have picked is zeros.
     */
    ND_JOB_TAKE,       /* x, indices */
    ND_JOB_TAKE_ALONG, /* x, indices */
    ND_JOB_TAKE_AT,    /* x, indices. index.axis is `shared` */

    /* out = alpha a b + beta out, in float32 or float64. All have one rank of 2 or more and the same leading
     * extents, along which a and b may repeat. In each, one of the last two axes has a stride of 1 (or an
     * extent of 1), in out the last, and BLAS can take the other as its pitch. The depth may be 0. */
    ND_JOB_GEMM, /* a, b */

    /* As in core/nn: float32, and dense but for attention. Epilogues end with `activation`. */
    ND_JOB_PRODUCT, /* x [rows, K], weights [K, N], [bias], [residual]. out is [rows, N] */
    ND_JOB_CONV,    /* x, nothing, [bias], [residual] */
    ND_JOB_POOL,    /* x. `op` is an nd_pool_kind. A global one is a window as large as the image */
    ND_JOB_NORM,    /* x [rows, length], [scale], [bias] */
    /* q, k, v, [mask], [mask], [hidden], [key counts], as in nd_attention_member. The masks and `hidden` are
     * broadcast to [batch, heads, queries, keys]. alpha is the scale, beta the fill, `op` an nd_zeroed_rows.
     */
    ND_JOB_ATTENTION,
    ND_JOB_KIND_COUNT,
} nd_job_kind;

/* Further values of `op`. */
enum {
    ND_CUMSUM_EXCLUSIVE = 1,
    ND_CUMSUM_REVERSE = 2,
    ND_NORM_RMS = 1, /* the norm's epsilon is alpha */
};

/* Where kernels report one member's bad index. It starts as zeros. The thread that changes `site` from 0, by
 * an atomic compare-and-swap, fills in the rest. */
typedef struct nd_fault {
    int32_t site;
    int32_t axis;
    int64_t index, extent; /* the index as it was given, and that axis's extent */
} nd_fault;

typedef struct nd_job {
    nd_job_kind kind;
    int op;
    double alpha, beta;
    nd_activation activation;
    union {
        uint64_t numbers[4];
        nd_axes axes;
        struct {
            int axis;
            int32_t site; /* never 0 */
            nd_fault *fault;
        } index;
        struct {
            nd_window window;
            nd_pads pads;
            const void *conv; /* from conv_new */
        } image;
        struct {
            nd_key_window window;
            float softcap;
            bool averages_masked_rows;
        } attention;
    };
    nd_array operands[ND_JOB_OPERANDS]; /* `buffer`, `order` and `is_tad` mean nothing */
} nd_job;

typedef struct nd_device_options {
    bool allows_tf32; /* in products and convolutions of float32 */
    bool debug;       /* wait after each launch, so that a failure is that launch's */
    bool verbose;     /* log each launch */
} nd_device_options;

/* Core's functions. `owner` is what stream_new was given for the stream that the module is serving. */
typedef struct nd_core {
    /* From the caching allocator, aligned to 256 bytes. */
    bd_status (*allocate)(nd_stream *owner, size_t bytes, nd_buffer **block, void **address, bd_error *err);
    /* As soon as the work that uses the block is queued; also from conv_free. Accepts NULL. */
    void (*release)(nd_buffer *block);
    /* Queues an upload through pinned memory, for tables. `host` is free again on return, and *address,
     * which is aligned to 256 bytes, serves whatever the module queues before it returns to core. */
    bd_status (*stage)(nd_stream *owner, const void *host, size_t bytes, void **address, bd_error *err);
    void (*set_error)(bd_error *err, bd_status status, const char *format, ...) BD_PRINTF(3, 4);
    void (*log)(const char *format, ...) BD_PRINTF(1, 2);
} nd_core;

/* The module's stream. Its work runs in order, and beside that of other streams. One thread uses it at a
 * time, but not always the same one, and a thread may go from one device to another between any two calls. */
typedef struct nd_backend_stream nd_backend_stream;

typedef struct nd_backend {
    /* How many devices there are: at least 1, or it fails with the reason. The first call of all. */
    bd_status (*count_devices)(int *count, bd_error *err);
    /* Fails with the reason if our kernels cannot run there. `name` is as in "NVIDIA H100, 80 GiB". */
    bd_status (*open_device)(int device, char name[ND_DEVICE_NAME_SIZE], bd_error *err);

    /* Device memory or pinned host memory, from any thread. Core frees only what no queued work uses. */
    bd_status (*allocate)(int device, bool is_pinned, size_t bytes, void **address, bd_error *err);
    bd_status (*free)(int device, bool is_pinned, void *address, bd_error *err);

    bd_status (*stream_new)(int device, const nd_device_options *options, nd_stream *owner,
                            nd_backend_stream **out, bd_error *err);
    void (*stream_free)(nd_backend_stream *stream);
    /* Returns once all that was queued is done. A long wait must not spin. */
    bd_status (*wait)(nd_backend_stream *stream, bd_error *err);

    /* These three queue their work and return. */
    bd_status (*upload)(nd_backend_stream *stream, void *address, const void *pinned, size_t bytes,
                        bd_error *err);
    bd_status (*download)(nd_backend_stream *stream, void *pinned, const void *address, size_t bytes,
                          bd_error *err);
    /* count >= 1 jobs that do not depend on each other. They agree in kind, op, alpha, beta and their
     * operands' types, and in nothing else: not in ranks, axes or which operands are absent or numbers. This
     * is how members of unlike shapes share a step, so the launches must not grow with `count`, except for
     * a large ND_JOB_GEMM, and for _PRODUCT, _CONV and _POOL, which the executor stacks. */
    bd_status (*run)(nd_backend_stream *stream, const nd_job *const *jobs, size_t count, bd_error *err);

    /* Takes weights as nd_conv_new does, checked, dense and on the host; they are free again on return. Core
     * waits for the stream before any other uses the result. */
    bd_status (*conv_new)(nd_backend_stream *stream, const nd_array *host_weights, const nd_window *window,
                          int64_t groups, void **conv, bd_error *err);
    void (*conv_free)(void *conv);
} nd_backend;

/* The module's one symbol. NULL unless `version` is its own ND_BACKEND_VERSION. *core outlives it. */
#define ND_BACKEND_ENTRY "nd_backend_open"
typedef const nd_backend *nd_backend_entry(int version, const nd_core *core);
