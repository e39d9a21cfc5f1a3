#include "text/layers.h"

#include <math.h>
#include <string.h>

#include "core/nn/matmul/matmul.h"
#include "core/nn/norm/norm.h"
#include "core/ops/create.h"
#include "text/pooling.h"

static const float NORM_EPSILON = 1e-5F;

/* Each of these keeps a NaN. */

static double identity(double x)
{
    return x;
}

static double relu(double x)
{
    return x < 0 ? 0 : x;
}

static double leaky_relu(double x)
{
    return x < 0 ? x / 100 : x;
}

static double elu(double x)
{
    return x < 0 ? expm1(x) : x;
}

static double gelu(double x)
{
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu(double x)
{
    return x * sigmoid(x);
}

static double softplus(double x)
{
    return relu(x) + log1p(exp(-fabs(x)));
}

static double mish(double x)
{
    return x * tanh(softplus(x));
}

bd_text_layer_activation *bd_text_layer_activation_named(const char *name)
{
    static const struct {
        const char *name;
        bd_text_layer_activation *function;
    } known[] = {
        {"ELU", elu},   {"GELU", gelu}, {"Identity", identity}, {"LeakyReLU", leaky_relu}, {"Mish", mish},
        {"ReLU", relu}, {"SiLU", silu}, {"Sigmoid", sigmoid},   {"Softplus", softplus},    {"Tanh", tanh},
    };
    for (size_t i = 0; i < BD_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].function;
    return NULL;
}

void bd_text_layer_release(bd_text_layer *layer)
{
    nd_release(&layer->scale);
    nd_release(&layer->bias);
    nd_packed_free(layer->weights);
    nd_packed_free(layer->residual);
    *layer = (bd_text_layer){0};
}

bd_status bd_text_layers_add(bd_text_layers *layers, bd_text_layer *layer, bd_error *err)
{
    bd_text_layer *items = reallocarray(layers->items, layers->count + 1, sizeof *items);
    if (!items)
        return bd_no_memory(err);
    layers->items = items;
    items[layers->count++] = *layer;
    *layer = (bd_text_layer){0};
    return BD_OK;
}

void bd_text_layers_release(bd_text_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        bd_text_layer_release(&layers->items[i]);
    free(layers->items);
    *layers = (bd_text_layers){0};
}

bd_status bd_text_layers_measure(bd_text_layers layers, size_t width, bd_text_layers_size *out, bd_error *err)
{
    *out = (bd_text_layers_size){width};
    for (size_t i = 0; i < layers.count; i++) {
        const bd_text_layer *layer = &layers.items[i];
        if (layer->in && layer->in != out->width)
            return bd_fail(err, BD_INVALID, "a %s module takes vectors of %zu elements, but gets %zu",
                           layer->kind == BD_TEXT_LAYER_DENSE ? "Dense" : "LayerNorm", layer->in, out->width);
        out->width = layer->out ? layer->out : out->width;
        out->widest = BD_MAX(out->widest, out->width);
        out->weights += layer->in * layer->out * (size_t)(!!layer->weights + !!layer->residual);
    }
    return BD_OK;
}

static bd_status run_dense(const bd_text_layer *layer, const nd_array *x, const nd_array *out,
                           nd_context *ctx)
{
    nd_epilogue with_bias = {.bias = layer->bias.data ? &layer->bias : NULL};
    BD_TRY(nd_matmul_packed(layer->weights, x, &with_bias, out, ctx));
    float *values = out->data;
    int64_t count = nd_count(out);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)layer->activation(values[i]);
    if (layer->residual)
        return nd_matmul_packed(layer->residual, x, &(nd_epilogue){.residual = out}, out, ctx);
    for (int64_t i = 0; i < count && layer->adds_input; i++)
        values[i] += ((const float *)x->data)[i];
    return BD_OK;
}

static bd_status run_layer(const bd_text_layer *layer, const nd_array *x, const nd_array *out,
                           nd_context *ctx)
{
    if (layer->kind == BD_TEXT_LAYER_DENSE)
        return run_dense(layer, x, out, ctx);
    if (layer->kind == BD_TEXT_LAYER_NORM)
        return nd_layer_norm(x, &(nd_norm){1, NORM_EPSILON, .scale = &layer->scale, .bias = &layer->bias},
                             out, ctx);
    memcpy(out->data, x->data, nd_array_bytes(x));
    int64_t width = x->shape.dims[1];
    for (int64_t row = 0; row < x->shape.dims[0]; row++)
        bd_scale_to_unit_length((float *)out->data + row * width, (size_t)width);
    return BD_OK;
}

bd_status bd_text_layers_run(bd_text_layers layers, nd_array *rows, bd_error *err)
{
    for (size_t i = 0; i < layers.count; i++) {
        const bd_text_layer *layer = &layers.items[i];
        ND_AUTO x = *rows;
        *rows = (nd_array){0};
        int64_t width = layer->out ? (int64_t)layer->out : x.shape.dims[1];
        BD_TRY(nd_empty(ND_F32, ND_SHAPE(x.shape.dims[0], width), ND_C, rows, ND_HOST(err)));
        BD_TRY(run_layer(layer, &x, rows, ND_HOST(err)));
    }
    return BD_OK;
}
