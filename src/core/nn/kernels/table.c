#include "core/nn/kernels/shared.h"

const nd_nn_kernels KERNEL(nd_nn_current) = {
    .panel_width = PANEL_WIDTH,
    .pack = KERNEL(nd_nn_pack),
    .multiply = KERNEL(nd_nn_multiply),
#if VEC_HAS_HALVES
    .narrow_matrix = KERNEL(nd_nn_narrow_matrix),
    .narrow_row = KERNEL(nd_nn_narrow_row),
#endif
    .winograd_weights = KERNEL(nd_nn_winograd_weights),
    .winograd_input = KERNEL(nd_nn_winograd_input),
    .winograd_output = KERNEL(nd_nn_winograd_output),
    .depthwise = KERNEL(nd_nn_depthwise),
    .pool = KERNEL(nd_nn_pool),
    .max_pool_bytes = KERNEL(nd_nn_max_pool_bytes),
    .normalize = KERNEL(nd_nn_normalize),
    .softmax = KERNEL(nd_nn_softmax),
    .range = KERNEL(nd_nn_range),
    .quantize = KERNEL(nd_nn_quantize),
    .round = KERNEL(nd_nn_round),
    .make_row = KERNEL(nd_nn_make_row),
    .row_total = KERNEL(nd_nn_row_total),
    .finish_sums = KERNEL(nd_nn_finish_sums),
};
