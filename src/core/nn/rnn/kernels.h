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

/* A GRU's. */
enum {
    ND_UPDATE_GATE,
    ND_RESET_GATE,
    ND_CANDIDATE_GATE,
    ND_GRU_GATES,
};

typedef struct nd_cell_kernels {
    /* Updates the states [rows, size] of the usual LSTM from the inputs of its gates [rows, 4 * size]. */
    void (*update_lstm)(const float *gates, int64_t rows, int64_t size, float *memory, float *hidden);
    /* For the usual GRU. Adds `sums` [rows, 2 * size] to the first two of `gates` [rows, 3 * size] and
     * activates them. `reset`, unless it is NULL, gets the hidden states times the reset gate. */
    void (*open_gru_gates)(float *gates, const float *sums, int64_t rows, int64_t size, const float *hidden,
                           float *reset);
    /* Then updates the hidden states from the candidate's `sums` [rows, size]. */
    void (*update_gru)(const float *gates, const float *sums, int64_t rows, int64_t size, bool resets_late,
                       float *hidden);
} nd_cell_kernels;

ND_ISA_TABLE(nd_cell_kernels, nd_cell_current)
