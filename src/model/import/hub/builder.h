/* src/model/import/hub/builder.h: adds a checkpoint's modules to a graph. Private to this folder.
 *
 * The first error is kept. From then on every call does nothing and gives NULL, so that the caller checks
 * `status` once. */
#pragma once

#include "model/import/hub/safetensors.h"
#include "model/import/hub/transformer.h"
#include "model/passes/rewrite.h"

typedef struct bd_builder {
    bd_graph *graph;
    const bd_safetensors *weights;
    const bd_transformer *model;
    const char *prefix;                  /* of the checkpoint's names, but for the head's */
    char scope[BD_WEIGHT_NAME_SIZE / 2]; /* goes before each name; see bd_enter */
    bd_status status;
    bd_error *err;
} bd_builder;

/* Makes `call`, which reports to b->err, unless the builder has failed. Yields whether all is well. */
#define BD_BUILD_TRY(b, call) (((b)->status = (b)->status == BD_OK ? (call) : (b)->status) == BD_OK)

/* From here on, names are those of the model without its head; or, if `layer` is not negative, of that layer.
 */
void bd_enter(bd_builder *b, int64_t layer);

/* Adds an `op` (see bd_is) with one result, and folds it if its inputs are constant. The spec gives those and
 * the attributes, and may give a name within the scope. */
bd_value *bd_build(bd_builder *b, const char *op, const bd_node_spec *spec);
#define BD_BUILD(b, op, ...) bd_build((b), (op), &(bd_node_spec){__VA_ARGS__})

/* Shares or copies the array. */
bd_value *bd_build_constant(bd_builder *b, const char *name, nd_array array);
#define BD_BUILD_INTS(b, ...)                                                                                \
    bd_build_constant(                                                                                       \
        (b), "sizes",                                                                                        \
        nd_borrow((int64_t[]){__VA_ARGS__}, ND_I64, ND_SHAPE(BD_COUNT(((int64_t[]){__VA_ARGS__})))))

/* Whether the checkpoint has MODULE.TENSOR. */
bool bd_has_weight(const bd_builder *b, const char *module, const char *tensor);

/* Reads it, as bd_safetensors_read does. */
bd_value *bd_build_weight(bd_builder *b, const char *module, const char *tensor, const nd_shape *shape,
                          const bd_tensor_part *part);

/* x times the transpose of `weights`, plus `bias` unless that is NULL. */
bd_value *bd_build_product(bd_builder *b, const char *name, bd_value *x, bd_value *weights, bd_value *bias);

/* These three give x itself for a module without a name, and for no activation. */
bd_value *bd_build_linear(bd_builder *b, const bd_linear *linear, bd_value *x, int64_t from, int64_t to);
bd_value *bd_build_norm(bd_builder *b, const char *module, bd_value *x, int64_t width);
bd_value *bd_build_activation(bd_builder *b, bd_activation activation, bd_value *x);
