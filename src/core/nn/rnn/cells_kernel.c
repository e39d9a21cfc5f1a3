/* All that the usual LSTM and GRU do after their products. */
#include "core/nn/common/kernel.h"
#include "core/nn/rnn/kernels.h"

VEC_INLINE void update_memory(const float *gates, int64_t size, int64_t left, float *memory)
{
    vec input = vec_sigmoid(vec_load_up_to(gates + ND_INPUT_GATE * size, left));
    vec forget = vec_sigmoid(vec_load_up_to(gates + ND_FORGET_GATE * size, left));
    vec candidate = vec_tanh(vec_load_up_to(gates + ND_CELL_GATE * size, left));
    vec_store_up_to(memory, left, vec_load_up_to(memory, left) * forget + candidate * input);
}

VEC_INLINE void update_hidden(const float *gates, int64_t size, int64_t left, const float *memory,
                              float *hidden)
{
    vec output = vec_sigmoid(vec_load_up_to(gates + ND_OUTPUT_GATE * size, left));
    vec_store_up_to(hidden, left, vec_tanh(vec_load_up_to(memory, left)) * output);
}

/* Two loops, since one chain through both functions would be too long for the CPU to overlap with the next.
 */
static void update_lstm(const float *gates, int64_t rows, int64_t size, float *memory, float *hidden)
{
    for (int64_t row = 0; row < rows; row++, gates += ND_LSTM_GATES * size, memory += size, hidden += size) {
        for (int64_t i = 0; i < size; i += VEC_LANES)
            update_memory(gates + i, size, size - i, memory + i);
        for (int64_t i = 0; i < size; i += VEC_LANES)
            update_hidden(gates + i, size, size - i, memory + i, hidden + i);
    }
}

static void open_gru_gates(float *gates, const float *sums, int64_t rows, int64_t size, const float *hidden,
                           float *reset)
{
    int64_t both = ND_CANDIDATE_GATE * size;
    for (int64_t row = 0; row < rows; row++, gates += ND_GRU_GATES * size, sums += both) {
        for (int64_t i = 0; i < both; i += VEC_LANES)
            vec_store_up_to(
                gates + i, both - i,
                vec_sigmoid(vec_load_up_to(gates + i, both - i) + vec_load_up_to(sums + i, both - i)));
        for (int64_t i = 0; reset && i < size; i += VEC_LANES)
            vec_store_up_to(reset + row * size + i, size - i,
                            vec_load_up_to(hidden + row * size + i, size - i) *
                                vec_load_up_to(gates + ND_RESET_GATE * size + i, size - i));
    }
}

static void update_gru(const float *gates, const float *sums, int64_t rows, int64_t size, bool resets_late,
                       float *hidden)
{
    for (int64_t row = 0; row < rows; row++, gates += ND_GRU_GATES * size, sums += size, hidden += size) {
        for (int64_t i = 0; i < size; i += VEC_LANES) {
            int64_t left = size - i;
            vec sum = vec_load_up_to(sums + i, left);
            if (resets_late)
                sum *= vec_load_up_to(gates + ND_RESET_GATE * size + i, left);
            vec candidate = vec_tanh(sum + vec_load_up_to(gates + ND_CANDIDATE_GATE * size + i, left));
            vec update = vec_load_up_to(gates + ND_UPDATE_GATE * size + i, left);
            vec_store_up_to(hidden + i, left,
                            (vec_load_up_to(hidden + i, left) - candidate) * update + candidate);
        }
    }
}

const nd_cell_kernels KERNEL(nd_cell_current) = {update_lstm, open_gru_gates, update_gru};
