/* tf2onnx writes a real Fourier transform as constants [2, bins, points] times transposed rows. An FFT does
 * that in n log n, and holds no matrix. */
#include <math.h>

#include "model/passes/rewrite.h"

static bool holds_waves(const nd_array *matrix)
{
    const int64_t *dims = matrix->shape.dims;
    if (matrix->dtype != ND_F32 || matrix->shape.rank != 3 || dims[0] != 2 || dims[2] < 1 ||
        dims[1] != dims[2] / 2 + 1)
        return false;
    const float *real = matrix->data, *imaginary = real + dims[1] * dims[2];
    for (int64_t i = 0; i < dims[1] * dims[2]; i++) {
        double angle = -2 * M_PI * (double)(i / dims[2] * (i % dims[2]) % dims[2]) / (double)dims[2];
        if (!(fabs(real[i] - cos(angle)) + fabs(imaginary[i] - sin(angle)) < 2e-7))
            return false;
    }
    return true;
}

bd_status bd_find_fourier(bd_graph *graph, bd_node *node, bd_error *err)
{
    const nd_array *matrix = bd_is(node, "MatMul") ? bd_node_constant(node, 0) : NULL;
    const bd_node *before = bd_producer(bd_input(node, 1), "Transpose");
    bd_permutation order = bd_permutation_of(before);
    if (graph->target.stream || !matrix || order.rank != 2 || order.axes[0] != 1 || !holds_waves(matrix))
        return BD_OK;

    nd_array extents = nd_borrow((int64_t[]){0, matrix->shape.dims[2], 1}, ND_I64, ND_SHAPE(3));
    bd_value *shape, *signals, *bins;
    BD_TRY(bd_graph_add_constant(graph, node->name, &extents, &shape, err));
    BD_TRY(bd_insert(graph, node, "Reshape", &(bd_node_spec){BD_INPUTS(before->inputs[0], shape)}, &signals,
                     err));
    bd_node_spec transform = {BD_INPUTS(signals), BD_ATTRIBUTES(BD_ATTR_INT("onesided", 1))};
    BD_TRY(bd_insert(graph, node, ".DFT", &transform, &bins, err));

    order = (bd_permutation){3, {2, 1, 0}};
    bd_node *after = bd_reader(bd_result(node), "Transpose");
    bd_permutation later = bd_permutation_of(after);
    if (later.rank == 3)
        order = bd_permutation_then(&order, &later);
    bd_node_spec transpose = {BD_INPUTS(bins), BD_ATTRIBUTES(BD_ATTR_INTS("perm", order.axes, 3))};
    BD_TRY(bd_insert(graph, node, "Transpose", &transpose, &bins, err));
    bd_replace(graph, later.rank == 3 ? after : node, bins);
    return BD_OK;
}
