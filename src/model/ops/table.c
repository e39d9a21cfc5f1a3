#include "model/ops/table.h"

#include <string.h>

/* clang-format off */
#define FAMILIES(X)                                                                                          \
    /* tensor */ X(arrange) X(binary) X(cast) X(einsum) X(gather) X(generate) X(pad) X(pieces)               \
    X(recurrent) X(reduce) X(reshape) X(resize) X(same_length) X(search) X(select) X(softmax) X(unary)       \
    X(bit_cast) X(cache) X(experimental) X(matrices) X(unique)                                               \
    X(random) X(signal)                                                                                      \
    /* nn */ X(loss) X(stateful) X(statistics) X(variance)                                                   \
    X(attention) X(bert_attention) X(bert_normalization) X(conv) X(fused_attention)                 \
    X(fused_layer) X(gated_activation) X(layout) X(normalization) X(pool) X(positions) X(product)            \
    X(self_attention) X(group_norm) X(rearrange) X(formula) X(join)                                          \
    /* quantized */ X(byte_layer) X(dynamic_dense) X(expanded) X(integer) X(linear_quantization)             \
    X(static_layer) X(byte_step)                                                                             \
    /* vision */ X(box) X(fold) X(image) X(warp)                                                             \
    /* onnxruntime's */ X(blockwise_dense) X(blockwise_gather) X(composite) X(group_attention)               \
    /* control */ X(flow) X(importer) X(optional) X(sequence)                                                \
    /* ml */ X(category) X(feature) X(linear_model) X(neighbor) X(string) X(text) X(tree) X(vectorizer)
/* clang-format on */

#define DECLARE(name) extern const bd_operator_family bd_##name##_family;
#define LIST(name) &bd_##name##_family,
FAMILIES(DECLARE)
static const bd_operator_family *const families[] = {FAMILIES(LIST)};

const bd_operator *bd_operator_at(size_t index)
{
    for (size_t f = 0; f < BD_COUNT(families); index -= families[f++]->count)
        if (index < families[f]->count)
            return &families[f]->operators[index];
    return NULL;
}

const bd_operator *bd_operator_find(const char *domain, const char *name, int opset)
{
    const bd_operator *best = NULL;
    for (size_t f = 0; f < BD_COUNT(families); f++) {
        for (size_t i = 0; i < families[f]->count; i++) {
            const bd_operator *op = &families[f]->operators[i];
            if (op->since_opset <= opset && (!best || op->since_opset > best->since_opset) &&
                strcmp(op->name, name) == 0 && strcmp(op->domain ? op->domain : "", domain) == 0)
                best = op;
        }
    }
    return best;
}
