/* src/core/nn/rnn/kernels.h: the recurrent cells' kernels. Private to this folder. */
#pragma once

#include <stdint.h>

#include "core/simd/isa.h"

/* An LSTM's gates, in ONNX's order. */
enum {
    ND_INPUT_GATE,
    ND_OUTPUT_GATE,
    ND_FORGET_GATE,
    ND_CELL_GATE,
    ND_LSTM_GATES,
};

typedef struct nd_cell_kernels {
    /* Updates the states [rows, size] of the usual LSTM from the inputs of its gates [rows, 4 * size]. */
    void (*update_lstm)(const float *gates, int64_t rows, int64_t size, float *memory, float *hidden);
} nd_cell_kernels;

ND_ISA_TABLE(nd_cell_kernels, nd_cell_current)
