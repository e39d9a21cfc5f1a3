/* The layers: attention and a feed-forward block, each added to its input. */
#include <math.h>

#include "model/import/hub/blocks.h"
#include "model/ops/nn/transformer.h"

/* What all layers read. */
typedef struct shared {
    const bd_token_inputs *in;
    bd_value *padding;
    bd_value *angles[2]; /* by is_windowed */
    bd_value *bias, *relative_rows, *relative_table;
} shared;

/* Where the last layer goes on with only the token that a classifier reads. */
typedef enum narrowing {
    NOWHERE,
    AT_QUERIES,
    AFTER_ATTENTION,
} narrowing;

static bd_value *angles_of(bd_builder *b, const bd_token_inputs *in, const bd_rotary *rotary)
{
    if (rotary->theta == 0)
        return NULL;
    return BD_BUILD(
        b, ".RotaryAngles", BD_INPUTS(in->ids),
        BD_ATTRIBUTES(BD_ATTR_INT("depth", b->model->head_depth), BD_ATTR_FLOAT("theta", rotary->theta),
                      BD_ATTR_FLOAT("divisor", rotary->divisor > 0 ? rotary->divisor : 1),
                      BD_ATTR_FLOAT("growth", rotary->growth), BD_ATTR_INT("trained", rotary->trained)));
}

static shared share(bd_builder *b, const bd_token_inputs *in, bd_value *padding)
{
    const bd_transformer *model = b->model;
    const bd_disentangled *relative = &model->disentangled;
    shared s = {in, padding};
    for (size_t i = 0; i < BD_COUNT(s.angles); i++)
        s.angles[i] = angles_of(b, in, &model->rotary[i]);
    if (model->bucket_bias)
        s.bias = bd_build_bucket_bias(b);
    if (relative->table) {
        nd_shape shape = *ND_SHAPE(2 * bd_relative_span(relative), model->width);
        s.relative_table = bd_build_norm(
            b, relative->norm, bd_build_weight(b, relative->table, "weight", &shape, NULL), model->width);
        s.relative_rows = bd_build_relative_rows(b);
    }
    return s;
}

/* The queries or the keys. `norm` and `angles` may be NULL. */
static bd_value *project_heads(bd_builder *b, const bd_linear *linear, const char *norm, int64_t heads,
                               bd_value *angles, bd_value *x)
{
    int64_t depth = b->model->head_depth;
    x = bd_build_linear(b, linear, x, b->model->width, heads * depth);
    if (norm) {
        x = BD_BUILD(b, "Reshape", BD_INPUTS(x, BD_BUILD_INTS(b, 0, 0, heads, depth)));
        x = bd_build_norm(b, norm, x, depth);
        x = BD_BUILD(b, "Reshape", BD_INPUTS(x, BD_BUILD_INTS(b, 0, 0, heads * depth)));
    }
    return angles ? BD_BUILD(b, ".Rotate", BD_INPUTS(x, angles)) : x;
}

static bd_value *project_distances(bd_builder *b, const shared *s, const bd_linear *linear)
{
    const bd_transformer *model = b->model;
    if (!linear->name)
        return NULL;
    return bd_build_linear(b, linear, s->relative_table, model->width, model->heads * model->head_depth);
}

static bd_value *attend(bd_builder *b, const shared *s, bool is_windowed, bd_value *queries, bd_value *x)
{
    const bd_transformer *model = b->model;
    const bd_layer_names *names = &model->layer;
    bd_value *angles = s->angles[is_windowed];
    bd_value *inputs[BD_SELF_INPUT_COUNT] = {
        [BD_SELF_PADDING] = s->padding, [BD_SELF_BIAS] = s->bias, [BD_SELF_RELATIVE_ROWS] = s->relative_rows};
    inputs[BD_SELF_Q] = project_heads(b, &names->query, names->query_norm, model->heads, angles, queries);
    inputs[BD_SELF_K] = project_heads(b, &names->key, names->key_norm, model->key_heads, angles, x);
    inputs[BD_SELF_V] = project_heads(b, &names->value, NULL, model->key_heads, NULL, x);
    inputs[BD_SELF_RELATIVE_KEYS] = project_distances(b, s, &model->disentangled.keys);
    inputs[BD_SELF_RELATIVE_QUERIES] = project_distances(b, s, &model->disentangled.queries);
    int64_t side = is_windowed ? model->window : -1, window[] = {side, model->is_causal ? 0 : side};
    return BD_BUILD(b, s->relative_rows ? ".DisentangledAttention" : ".SelfAttention", .inputs = inputs,
                    .input_count = BD_COUNT(inputs),
                    BD_ATTRIBUTES(BD_ATTR_INT("depth", model->head_depth),
                                  BD_ATTR_FLOAT("scale", 1 / sqrtf(model->score_divisor)),
                                  BD_ATTR_INTS("window", window, 2)));
}

static bd_value *add_result(bd_builder *b, const bd_norms *norms, bd_value *result, bd_value *x)
{
    int64_t width = b->model->width;
    result = bd_build_norm(b, norms->on_result, result, width);
    return bd_build_norm(b, norms->after, BD_BUILD(b, "Add", BD_INPUTS(result, x)), width);
}

static bd_value *add_attention(bd_builder *b, const shared *s, int64_t layer, narrowing narrows, bd_value *x)
{
    const bd_transformer *model = b->model;
    const bd_norms *norms = &model->layer.attention_norms;
    const char *norm = layer == 0 && model->first_layer_lacks_norm ? NULL : norms->before;
    bd_value *normal = bd_build_norm(b, norm, x, model->width);
    bd_value *queries = narrows == AT_QUERIES ? bd_build_summary(b, s->in, normal) : normal;
    bd_value *result = attend(b, s, model->is_windowed[layer], queries, normal);
    if (narrows == AFTER_ATTENTION)
        result = bd_build_summary(b, s->in, result);
    if (narrows != NOWHERE)
        x = narrows == AT_QUERIES && !norm ? queries : bd_build_summary(b, s->in, x);
    result = bd_build_linear(b, &model->layer.output, result, model->heads * model->head_depth, model->width);
    return add_result(b, norms, result, x);
}

static bd_value *add_feed_forward(bd_builder *b, bd_value *x)
{
    const bd_transformer *model = b->model;
    const bd_layer_names *names = &model->layer;
    bd_value *normal = bd_build_norm(b, names->feed_forward_norms.before, x, model->width);
    bd_value *inner = bd_build_linear(b, &names->up, normal, model->width, model->inner_width);
    inner = bd_build_activation(b, model->activation, inner);
    if (names->multiplier.name) {
        bd_value *factors = bd_build_linear(b, &names->multiplier, normal, model->width, model->inner_width);
        inner = BD_BUILD(b, "Mul", BD_INPUTS(inner, factors));
    }
    bd_value *result = bd_build_linear(b, &names->down, inner, model->inner_width, model->width);
    return add_result(b, &names->feed_forward_norms, result, x);
}

static bd_value *swap_channels(bd_builder *b, bd_value *x)
{
    int64_t order[] = {0, 2, 1};
    return BD_BUILD(b, "Transpose", BD_INPUTS(x), BD_ATTRIBUTES(BD_ATTR_INTS("perm", order, 3)));
}

static bd_value *add_convolution(bd_builder *b, const shared *s, bd_value *embeddings, bd_value *x)
{
    const bd_first_convolution *c = &b->model->convolution;
    int64_t width = b->model->width, pads[] = {c->size / 2, c->size / 2};
    bd_enter(b, -1);
    bd_value *weights =
        bd_build_weight(b, c->name, "weight", ND_SHAPE(width, width / c->groups, c->size), NULL);
    bd_value *bias = bd_build_weight(b, c->name, "bias", ND_SHAPE(width), NULL);
    bd_value *input = swap_channels(b, bd_build_unpadded(b, s->in, embeddings));
    bd_value *result =
        BD_BUILD(b, "Conv", .name = c->name, BD_INPUTS(input, weights, bias),
                 BD_ATTRIBUTES(BD_ATTR_INT("group", c->groups), BD_ATTR_INTS("pads", pads, 2)));
    result = swap_channels(b, bd_build_activation(b, c->activation, result));
    return add_result(b, &(bd_norms){.after = c->norm}, result, x);
}

static narrowing choose_narrowing(const bd_transformer *model)
{
    if (model->summary == BD_MEAN_OF_TOKENS || (model->convolution.name && model->layer_count == 1))
        return NOWHERE;
    /* Attention takes a query's place among the queries for its position. */
    return model->summary == BD_FIRST_TOKEN ? AT_QUERIES : AFTER_ATTENTION;
}

bd_value *bd_build_layers(bd_builder *b, const bd_token_inputs *in, bd_value *padding, bd_value *x,
                          bool summarizes)
{
    const bd_transformer *model = b->model;
    narrowing narrows = summarizes ? choose_narrowing(model) : NOWHERE;
    shared s = share(b, in, padding);
    if (s.relative_table) /* or folding the first layer's products would free it */
        bd_value_hold(s.relative_table);
    for (int64_t layer = 0; layer < model->layer_count && b->status == BD_OK; layer++) {
        bd_value *input = x;
        bd_enter(b, layer);
        x = add_feed_forward(
            b, add_attention(b, &s, layer, layer == model->layer_count - 1 ? narrows : NOWHERE, x));
        if (layer == 0 && model->convolution.name)
            x = add_convolution(b, &s, input, x);
    }
    if (s.relative_table)
        bd_value_drop(s.relative_table);
    bd_enter(b, -1);
    x = bd_build_norm(b, model->final_norm, x, model->width);
    return summarizes && narrows == NOWHERE ? bd_build_summary(b, in, x) : x;
}
