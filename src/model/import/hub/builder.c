#include "model/import/hub/builder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "model/ops/nn/layer.h"

enum {
    OPSET = 24
};

typedef struct full_name {
    char text[BD_WEIGHT_NAME_SIZE];
} full_name;

/* A module that begins with a dot lies under the prefix, whatever the scope. */
static full_name name_of(const bd_builder *b, const char *module, const char *tensor)
{
    full_name name;
    bool is_prefixed = *module == '.';
    snprintf(name.text, sizeof name.text, "%s%s%s%s", is_prefixed ? b->prefix : b->scope,
             module + is_prefixed, *tensor ? "." : "", tensor);
    return name;
}

void bd_enter(bd_builder *b, int64_t layer)
{
    if (layer < 0)
        snprintf(b->scope, sizeof b->scope, "%s", b->prefix);
    else
        snprintf(b->scope, sizeof b->scope, "%s%s.%" PRId64 ".", b->prefix, b->model->layer.list, layer);
}

static bd_status add_node(bd_builder *b, const char *op, const bd_node_spec *given, bd_value **out)
{
    bd_node_spec spec = *given;
    spec.op = bd_named_operator(op, OPSET);
    full_name name = name_of(b, spec.name ? spec.name : spec.op->name, "");
    spec.name = name.text;
    spec.opset = OPSET;
    spec.output_count = 1;
    while (spec.input_count > 1 && !spec.inputs[spec.input_count - 1])
        spec.input_count--;
    bd_node *node;
    if (bd_graph_add_node(b->graph, NULL, &spec, &node, b->err) != BD_OK)
        return bd_error_prefix(b->err, "%s", name.text);
    *out = node->outputs[0];
    bool folded;
    return bd_graph_fold(b->graph, node, &(nd_allowance){.bytes = SIZE_MAX, .work = INFINITY}, &folded,
                         b->err);
}

bd_value *bd_build(bd_builder *b, const char *op, const bd_node_spec *spec)
{
    bd_value *result = NULL;
    return BD_BUILD_TRY(b, add_node(b, op, spec, &result)) ? result : NULL;
}

bd_value *bd_build_constant(bd_builder *b, const char *name, nd_array array)
{
    bd_value *value = NULL;
    return BD_BUILD_TRY(b, bd_graph_add_constant(b->graph, name, &array, &value, b->err)) ? value : NULL;
}

bool bd_has_weight(const bd_builder *b, const char *module, const char *tensor)
{
    return bd_safetensors_shape(b->weights, name_of(b, module, tensor).text) != NULL;
}

bd_value *bd_build_weight(bd_builder *b, const char *module, const char *tensor, const nd_shape *shape,
                          const bd_tensor_part *part)
{
    full_name name = name_of(b, module, tensor);
    ND_AUTO array = {0};
    if (!BD_BUILD_TRY(b, bd_safetensors_read(b->weights, name.text, shape, part, &array, b->err)))
        return NULL;
    return bd_build_constant(b, name.text, array);
}

bd_value *bd_build_product(bd_builder *b, const char *name, bd_value *x, bd_value *weights, bd_value *bias)
{
    bd_value *result = BD_BUILD(b, ".Dense", .name = name, BD_INPUTS(x, weights, bias),
                                BD_ATTRIBUTES(BD_ATTR_INT("transB", 1)));
    /* At once, while the weights are in the cache, and so that the next ones are read into the same memory.
     */
    if (result && result->producer &&
        !BD_BUILD_TRY(b, bd_layer_pack(result->producer, &b->graph->target, b->err)))
        return NULL;
    return result;
}

bd_value *bd_build_linear(bd_builder *b, const bd_linear *linear, bd_value *x, int64_t from, int64_t to)
{
    if (!linear->name)
        return x;
    int64_t rows = to * BD_MAX(linear->parts, 1);
    bd_tensor_part part = {to * linear->part, to};
    bd_value *weights = bd_build_weight(b, linear->name, "weight", ND_SHAPE(rows, from), &part);
    bd_value *bias =
        linear->lacks_bias ? NULL : bd_build_weight(b, linear->name, "bias", ND_SHAPE(rows), &part);
    return bd_build_product(b, linear->name, x, weights, bias);
}

bd_value *bd_build_norm(bd_builder *b, const char *module, bd_value *x, int64_t width)
{
    if (!module)
        return x;
    bd_norm_kind kind = b->model->norm_kind;
    bool is_from_tensorflow = bd_has_weight(b, module, "gamma");
    bd_value *scale =
        bd_build_weight(b, module, is_from_tensorflow ? "gamma" : "weight", ND_SHAPE(width), NULL);
    bd_value *bias = kind == BD_LAYER_NORM ? bd_build_weight(b, module, is_from_tensorflow ? "beta" : "bias",
                                                             ND_SHAPE(width), NULL)
                                           : NULL;
    if (kind == BD_RMS_NORM_PLUS_ONE)
        scale = BD_BUILD(
            b, "Add",
            BD_INPUTS(scale, bd_build_constant(b, "one", nd_borrow(&(float){1}, ND_F32, ND_SCALAR))));
    return BD_BUILD(b, kind >= BD_RMS_NORM ? "RMSNormalization" : "LayerNormalization", .name = module,
                    BD_INPUTS(x, scale, bias), BD_ATTRIBUTES(BD_ATTR_FLOAT("epsilon", b->model->epsilon)));
}

bd_value *bd_build_activation(bd_builder *b, bd_activation activation, bd_value *x)
{
    static const char *const operators[] = {
        [BD_GELU] = "Gelu",  [BD_GELU_TANH] = "Gelu", [BD_QUICK_GELU] = "ms.QuickGelu",
        [BD_SILU] = "Swish", [BD_RELU] = "Relu",      [BD_TANH] = "Tanh",
    };
    if (activation == BD_NO_ACTIVATION)
        return x;
    nd_string tanh_name = bd_string("tanh");
    return BD_BUILD(b, operators[activation], BD_INPUTS(x),
                    .attributes = (bd_attribute[]){BD_ATTR("approximate", &tanh_name, ND_STRING, ND_SCALAR)},
                    .attribute_count = activation == BD_GELU_TANH);
}
