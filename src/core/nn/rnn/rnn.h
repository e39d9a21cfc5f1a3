/* src/core/nn/rnn/rnn.h: runs recurrent cells over sequences of any lengths, side by side.
 * Everything but an LSTM's weights is float32. A sequence's bits do not depend on the others that it runs
 * with, unless they are of its group. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "core/nn/weights/weights.h"
#include "core/ops/elementwise.h"

/* The value is how many gates the cell has. */
typedef enum nd_cell_kind {
    ND_CELL_RNN = 1,
    ND_CELL_GRU = 3,
    ND_CELL_LSTM = 4,
} nd_cell_kind;

typedef struct nd_cell_activation {
    nd_unary_op op;
    float alpha, beta;
    bool is_scaled; /* then it is alpha op(beta x) */
} nd_cell_activation;

typedef struct nd_cell_options {
    nd_cell_kind kind;
    nd_cell_activation activations[3]; /* ONNX's f, g and h */
    float clip;                        /* bounds the gates' inputs, if positive */
    bool couples_gates;                /* LSTM's input_forget */
    bool resets_late;                  /* GRU's linear_before_reset */
} nd_cell_options;

/* One direction's weights. All zeros is none, which nd_cell_weights_release accepts. */
typedef struct nd_cell_weights {
    int64_t input_size, hidden_size;
    bool is_quantized;
    nd_packed *input, *hidden;
    nd_packed *candidate; /* GRU: the last gate's share of the hidden weights, which the reset gate scales */
    nd_array bias, candidate_bias, peepholes;
} nd_cell_weights;

/* Copies ONNX's W, R, B and P for one direction; the last two may be "no array". An LSTM's W and R may
 * be bytes. `packing` has an entry for each of the two. The caller has checked their shapes, and releases
 * *out whatever happens. */
BD_MUST_USE bd_status nd_cell_weights_pack(nd_cell_kind kind, const nd_array *w, const nd_array *r,
                                           const nd_array *b, const nd_array *p,
                                           const nd_pack_options packing[2], nd_cell_weights *out,
                                           bd_error *err);
void nd_cell_weights_release(nd_cell_weights *weights);

/* At least what one direction of W and R takes once it is packed. */
size_t nd_cell_weights_bytes(const nd_array *w, const nd_array *r);

/* One sequence in the order that the cell reads it. Any pointer but x may be NULL. */
typedef struct nd_sequence {
    int64_t length;
    const float *x;
    float *y;
    int64_t x_step, y_step;  /* in elements; negative for the reverse direction */
    const float *initial[2]; /* the hidden state, and LSTM's cell state */
    float *final[2];
    /* For weights of bytes. At each step, the hidden states of a group are quantised by one range. */
    nd_quantization x_quantization;
    int64_t group; /* below the number of sequences */
} nd_sequence;

/* Reorders the `count` sequences, none of which is empty. It needs memory in proportion to their number,
 * but not to their lengths. */
BD_MUST_USE bd_status nd_rnn(const nd_cell_options *options, const nd_cell_weights *weights,
                             nd_sequence *sequences, int64_t count, nd_context *ctx);

/* Those bytes, for count >= 1 sequences of which the longest has `length`. */
double nd_rnn_scratch(nd_cell_kind kind, int64_t input_size, int64_t hidden_size, int64_t count,
                      int64_t length);
