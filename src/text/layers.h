/* src/text/layers.h: the small layers that sentence-transformers runs after a model. Once made, they are safe
 * from any thread, and give a row the same bits whatever other rows there are. */
#pragma once

#include "core/nn/weights/weights.h"

typedef enum bd_text_layer_kind {
    BD_TEXT_LAYER_DENSE,
    BD_TEXT_LAYER_NORM,
    BD_TEXT_LAYER_UNIT_LENGTH,
} bd_text_layer_kind;

typedef double bd_text_layer_activation(double value);

/* From the name of its class in torch.nn, with the default arguments. NULL if batchd lacks it. */
bd_text_layer_activation *bd_text_layer_activation_named(const char *name);

/* All zeros is accepted by bd_text_layer_release. An array's data is NULL if the layer has none. */
typedef struct bd_text_layer {
    bd_text_layer_kind kind;
    size_t in, out; /* widths; 0 for a layer that takes any */
    nd_array scale, bias;

    /* Of a dense layer: activation(x * weights + bias), and then plus x, or plus x * residual. */
    nd_packed *weights, *residual;
    bd_text_layer_activation *activation;
    bool adds_input;
} bd_text_layer;

void bd_text_layer_release(bd_text_layer *layer);

/* They run in this order. All zeros is none. */
typedef struct bd_text_layers {
    bd_text_layer *items;
    size_t count;
} bd_text_layers;

/* Takes over what *layer holds, and leaves it all zeros. On failure it stays the caller's. */
BD_MUST_USE bd_status bd_text_layers_add(bd_text_layers *layers, bd_text_layer *layer, bd_error *err);

void bd_text_layers_release(bd_text_layers *layers);

/* For one row. */
typedef struct bd_text_layers_size {
    size_t width;  /* that comes out */
    size_t widest; /* that any layer gives; twice as many floats are held at once */
    size_t weights;
} bd_text_layers_size;

/* Fails unless each takes the width that it gets, and the first takes `width`. */
BD_MUST_USE bd_status bd_text_layers_measure(bd_text_layers layers, size_t width, bd_text_layers_size *out,
                                             bd_error *err);

/* Replaces *rows, a dense float32 [count, width] whose elements it only reads. The caller releases *rows
 * whatever happens. */
BD_MUST_USE bd_status bd_text_layers_run(bd_text_layers layers, nd_array *rows, bd_error *err);
