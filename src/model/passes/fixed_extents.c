/* Most image models leave only the batch free, yet their exports ask for each image's height and width at run
 * time, to work out a padding or a size. This follows the extents that the inputs fix, and makes constants of
 * those answers and of all that follows from them. */
#include "model/ops/common.h"
#include "model/passes/passes.h"
#include "model/passes/rewrite.h"

enum {
    MAX_OPERANDS = 32,
    FOLDED_BYTES = 256, /* of one result: enough for lists of extents */
    FOLDED_WORK = 1 << 16,
};

typedef struct known {
    nd_shape shape; /* with 1 for the free first extent; of rank 0 if unknown */
    bool is_folded; /* by this pass */
} known;

static bool joins_images(const bd_node *node)
{
    return node->op->elementwise >= BD_BROADCASTS_TO_INPUT || bd_is(node, "Concat");
}

/* Whether the result's extents but the first follow from those of the images, whatever their first. */
static bool ignores_batch(const bd_node *node)
{
    static const char *const names[] = {"Conv",
                                        "ConvTranspose",
                                        "MaxPool",
                                        "AveragePool",
                                        "GlobalAveragePool",
                                        "GlobalMaxPool",
                                        "BatchNormalization",
                                        "InstanceNormalization",
                                        "Pad",
                                        "ReduceMean",
                                        "QuantizeLinear",
                                        "DequantizeLinear"};
    bool is_listed = node->op->elementwise != BD_NOT_ELEMENTWISE || joins_images(node);
    for (size_t i = 0; !is_listed && i < BD_COUNT(names); i++)
        is_listed = bd_is(node, names[i]);
    return is_listed && node->op->infer && node->output_count == 1 && node->input_count <= MAX_OPERANDS;
}

/* Of rank 0 if it cannot tell. */
static nd_shape result_shape(const bd_node *node, const known *values)
{
    nd_array in[MAX_OPERANDS] = {0}, out = {.dtype = bd_result(node)->dtype};
    int least_rank = ND_MAX_RANK;
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input && input->is_constant) {
            in[i] = input->constant;
        } else if (input) {
            if (values[input->id].shape.rank == 0 || (i > 0 && !joins_images(node)))
                return (nd_shape){0};
            in[i] = nd_borrow(NULL, input->dtype, &values[input->id].shape);
            least_rank = BD_MIN(least_rank, in[i].shape.rank);
        }
    }
    bd_error ignored;
    size_t bytes;
    /* An image of lower rank would have its free extent elsewhere in the result. */
    if (node->op->infer(node, in, &out, &ignored) != BD_OK || out.shape.rank > least_rank ||
        nd_shape_bytes(&out.shape, out.dtype, &bytes, &ignored) != BD_OK)
        return (nd_shape){0};
    out.shape.dims[0] = 1;
    return out.shape;
}

/* The extents that a Shape, or a Gather of one of its elements, is certain to give. No data if there are
 * none.
 */
static nd_array answer_of(const bd_node *node, known *values)
{
    const nd_array *index =
        bd_is(node, "Gather") && bd_attr_int(node, "axis", 0) == 0 ? bd_node_constant(node, 1) : NULL;
    const bd_node *question = index ? bd_producer(bd_input(node, 0), "Shape") : node;
    const bd_value *image = bd_is(question, "Shape") ? bd_input(question, 0) : NULL;
    nd_shape *shape = image ? &values[image->id].shape : NULL;
    if (!shape || shape->rank == 0 || (index && nd_count(index) != 1))
        return (nd_array){0};
    int64_t start, count = bd_shape_range(question, shape->rank, &start);
    int64_t at = index ? bd_int_at(index, 0) : 0;
    if (at < -count || at >= count)
        return (nd_array){0};
    start += at < 0 ? at + count : at;
    return nd_borrow(start > 0 ? shape->dims + start : NULL, ND_I64, index ? &index->shape : ND_SHAPE(count));
}

static bd_status fold(bd_graph *graph, bd_node *node, known *values, bd_error *err)
{
    bool follows = false, is_folded = false;
    for (size_t i = 0; i < node->input_count; i++)
        follows |= node->inputs[i] && values[node->inputs[i]->id].is_folded;
    known *result = &values[bd_result(node)->id];
    nd_array answer = answer_of(node, values);
    if (answer.data) {
        bd_value *constant;
        BD_TRY(bd_graph_add_constant(graph, bd_result(node)->name, &answer, &constant, err));
        values[constant->id].is_folded = true;
        bd_replace(graph, node, constant);
        return BD_OK;
    }
    /* A node that fails is left to fail for a request. */
    nd_allowance allowance = {.bytes = FOLDED_BYTES, .work = FOLDED_WORK};
    if (follows && bd_graph_fold(graph, node, &allowance, &is_folded, err) == BD_NO_MEMORY)
        return BD_NO_MEMORY;
    result->is_folded = is_folded;
    if (!is_folded && ignores_batch(node))
        result->shape = result_shape(node, values);
    return BD_OK;
}

bd_status bd_fix_extents(bd_graph *graph, const bd_signature *signature, bd_error *err)
{
    /* Each node's result may be replaced by one new constant. */
    BD_AUTO_FREE known *values = calloc(2 * graph->value_count + 1, sizeof *values);
    if (!values)
        return bd_no_memory(err);
    for (size_t i = 0; i < signature->input_count; i++) {
        const bd_port *port = &signature->inputs[i];
        nd_shape shape = port->shape;
        shape.dims[0] = 1;
        bool is_fixed = shape.rank >= 3 && !port->is_optional && !port->fallback.buffer;
        for (int axis = 1; axis < shape.rank; axis++)
            is_fixed &= shape.dims[axis] > 0;
        size_t bytes;
        if (is_fixed && nd_shape_bytes(&shape, port->dtype, &bytes, &(bd_error){0}) == BD_OK)
            values[graph->inputs[i]->id].shape = shape;
    }
    for (bd_node *node = graph->nodes, *next; node; node = next) {
        next = node->next;
        if (node->output_count > 0 && bd_result(node))
            BD_TRY(fold(graph, node, values, err));
    }
    return BD_OK;
}
