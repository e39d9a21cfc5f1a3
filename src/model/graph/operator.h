/* src/model/graph/operator.h: one table entry holds all there is to know about an operator.
 *
 * `in` and `out` have node->input_count and node->output_count entries, dense and in c order. An
 * entry whose value is left out (NULL in the node) is all zeros. Everything after `pack` may be
 * called from many threads at once and only reads the node. The caller adds the node's name to errors. */
#pragma once

#include <stdatomic.h>

#include "model/graph/graph.h"

#define BD_INPUT(index) (1U << (index)) /* in a set of inputs, bit 31 stands for all from 31 on */
#define BD_ALL_INPUTS UINT32_MAX
#define BD_VARIADIC INT32_MAX

static inline bool bd_input_in(uint32_t set, size_t index)
{
    return set & BD_INPUT(BD_MIN(index, 31));
}

/* How one member's step can join others' in a single call.
 *
 * The first `leading` axes of every row input and every output are equal, and each index of them
 * is computed independently, to the same bits however many there are. Members that agree on the
 * remaining axes, and whose other inputs are the very same (constants, or values worked out from
 * equal request shapes), then run as one call. Ranks are kept, so axis attributes keep their
 * meaning: the leading axes become [all rows, 1, ..., 1]. `run` must therefore take leading extents
 * from its arrays, never from a parameter. The executor verifies that the leading axes are equal,
 * and runs the member alone if not. */
typedef struct bd_stacking {
    int leading;         /* 0, the default, runs the member alone */
    uint32_t row_inputs; /* the default is BD_INPUT(0) */
    bool broadcasts;     /* row inputs of lower rank than output 0 first get leading 1s */
} bd_stacking;

/* Where a view's elements lie, counted in elements from the first of the array that it views. */
typedef struct bd_layout {
    int64_t offset;
    int64_t strides[ND_MAX_RANK];
} bd_layout;

/* One member of a ragged call. */
typedef struct bd_member_call {
    const nd_array *in;
    nd_array *out;
} bd_member_call;

/* Runs a subgraph for one member. `in` is dense and in c order; so is `out`, which on BD_OK holds references
 * that the caller releases. */
BD_MUST_USE static inline bd_status bd_subgraph_call(const bd_attribute *subgraph, const nd_array *in,
                                                     nd_array *out, nd_context *ctx)
{
    return subgraph->call(subgraph->plan, in, out, ctx);
}

enum {
    BD_OP_RESHAPES = 1 << 0,    /* output 0 is input 0 under the inferred shape; there is no `run` */
    BD_OP_READS_SHAPE = 1 << 1, /* `run` looks at its inputs' shapes, never at their elements */
    BD_OP_RANDOM = 1 << 2,      /* never folded or cached */
    BD_OP_SEQUENCES = 1 << 3,   /* its inputs may be sequences */
    BD_OP_KEEPS_RANK = 1 << 4,  /* output 0 has the rank of input 0, which tells the passes */
    BD_OP_PICKS = 1 << 5,       /* it reads no more of input 0 than it writes, however large that is */
};

/* Whether `run` reaches elements only through ops that core/device/device.h lists, and how members then share
 * launches. */
typedef enum bd_device_use {
    BD_HOST_ONLY,
    BD_DEVICE_LANES,   /* its ops join those of other members, whatever their shapes, with no copy */
    BD_DEVICE_STACKS,  /* only a stacked call shares them */
    BD_DEVICE_INDEXES, /* as lanes, and never stacked, so that a bad index is its own member's */
    BD_DEVICE_UNFUSED, /* a device's copy of the model has its stages in its place */
} bd_device_use;

/* Tells the passes that each element of output 0 depends only on the inputs' elements at its place. */
typedef enum bd_elementwise {
    BD_NOT_ELEMENTWISE,
    BD_MAPS_INPUT,          /* of input 0; any others are settings */
    BD_BROADCASTS_TO_INPUT, /* the others broadcast to input 0 */
    BD_BROADCASTS_ALL,      /* all broadcast together */
} bd_elementwise;

typedef struct nd_formula nd_formula; /* in core/ops/formula.h */

/* The first `min` may not be left out. */
typedef struct bd_arity {
    int min, max;
} bd_arity;

typedef bd_status bd_infer_fn(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err);
typedef void bd_stacking_fn(const bd_node *node, const nd_array *in, const nd_array *out,
                            bd_stacking *stacking);
typedef double bd_cost_fn(const bd_node *node, const nd_array *in, const nd_array *out);
typedef bd_status bd_run_fn(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx);
typedef bd_status bd_ragged_fn(const bd_node *node, const bd_member_call *calls, size_t count,
                               nd_context *ctx);

struct bd_operator {
    const char *name;
    const char *domain; /* NULL for ONNX's own */
    int since_opset;    /* a node gets the entry with the highest that its opset reaches; the default is 1 */
    bd_arity inputs, outputs; /* read the second with bd_outputs_of: the default is exactly one */
    uint32_t dtypes;          /* the types that input 0 may have; `prepare` checks the other inputs */
    /* Every attribute that it understands, as "axis:i perm:I"; any other is refused by name. Kinds:
     * i, f, s (one number or string), I, F, S (a list), t (tensor), g (graph). A ! after the kind
     * makes it required. */
    const char *attributes;
    const char *note; /* for the docs: what it does not support; NULL if nothing */
    unsigned flags;
    bd_elementwise elementwise;
    uint32_t shape_inputs; /* inputs whose elements are read before `run`; others may have no data */
    uint32_t in_place;     /* inputs whose memory output 0 may take over, if type and shape are equal.
                              Only for operators whose `run` cannot fail once it has written. */
    bd_device_use device;
    uint32_t host_inputs; /* beside shape_inputs, those whose elements `run` reads itself */
    int variant;          /* lets the entries of one family share their functions */
    size_t state_size;

    /* Optional, at import. Checks attributes and input types, fills node->state, and sets the outputs'
     * dtype (preset to input 0's) and, where it is plain, rank. Constant inputs are already known. */
    bd_status (*prepare)(bd_node *node, bd_error *err);
    /* Optional, once, after the passes (or before the node is folded). Turns constant inputs into
     * packed state, and drops them with bd_node_set_input so that weights are held once. */
    bd_status (*pack)(bd_node *node, const bd_model_target *target, bd_error *err);
    /* Optional. Frees what the state points at, however far prepare and pack got. */
    void (*release)(bd_node *node);

    /* Checks the shapes and sets out[i].shape; the dtypes are already set. It runs once per distinct
     * request shape. The caller checks the results for negative extents and overflow. */
    bd_infer_fn *infer;
    /* Optional, after `infer`. Declaring nothing is always correct, and only slower. */
    bd_stacking_fn *stacking;
    /* Optional, after `infer`: whether the one output would be input 0's elements in their order. The CPU
     * may then make it a view, and not call `run`. It is asked only if their counts are equal. */
    bool (*keeps_order)(const bd_node *node, const nd_array *in, const nd_array *out);
    /* Optional, after `infer`: an output, which is not empty, as a view of input 0, which may have any
     * positive strides. False if it is none. If all its readers take strides, the CPU then makes no copy. */
    bool (*view)(const bd_node *node, const nd_array *in, const nd_array *out, size_t output,
                 bd_layout *layout);
    /* Optional, without `stacking`: inputs that `run` takes with any strides, and whether it likes these. */
    uint32_t strided_inputs;
    bool (*takes_strides)(const bd_node *node, const nd_array *in, const nd_array *out);
    /* Optional: floating-point operations, from shapes alone. Without it the operands' bytes are
     * counted, and those of constants too. */
    bd_cost_fn *flops;
    /* Optional: bytes that `run` is certain to hold at once beside its operands, on the CPU. A batch reserves
     * them. The meter catches what is left out, but too much would refuse a request that fits. */
    bd_cost_fn *scratch;

    /* Optional, for the passes: adds the terms that give `run`'s bits to an empty formula over the node's
     * inputs, or none if it cannot. */
    void (*formula)(const bd_node *node, nd_formula *formula);

    /* Fills the outputs, which the caller has allocated, and takes its scratch from the context. Not called
     * if they are all empty. An error that depends on the data, such as a bad index, is BD_INVALID. */
    bd_run_fn *run;
    /* Optional: all members in one call, whatever their shapes, each to the bits that `run` gives. */
    bd_ragged_fn *run_ragged;

    /* Instead of infer and run, where only running tells the shapes. It makes its own outputs (dense, c
     * order, holding a reference) within ctx->allowance, and the caller releases them, on failure too.
     * in[i].buffer may be NULL: nd_dup such an input to keep it. */
    bd_run_fn *compute;
    /* Optional, beside a `compute` that only runs one subgraph on the inputs after the first: which, given
     * the elements of the first. It lets shapes and costs be worked out through the node, and members go
     * through one subgraph together. NULL if none. */
    bd_plan *(*branch)(const bd_node *node, const nd_array *in);
};

static inline bd_arity bd_outputs_of(const bd_operator *op)
{
    return op->outputs.max ? op->outputs : (bd_arity){1, 1};
}

/* A file under src/model/ops defines one family, and ops/table.c lists them. */
typedef struct bd_operator_family {
    const bd_operator *operators;
    size_t count;
} bd_operator_family;

#define BD_OPERATOR_FAMILY(name, entries) const bd_operator_family name = {entries, BD_COUNT(entries)}

/* The domain of the steps that passes and the importer make. A model file cannot name it. */
#define BD_INTERNAL_DOMAIN "batchd.internal"
