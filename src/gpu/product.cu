/* A product by cuBLAS, and then its whole epilogue in one pass. */
#include "gpu/epilogue.cuh"

namespace gpu
{
namespace
{
template <int N>
__global__ void __launch_bounds__(THREADS)
    finish(const Epilogue epilogue, const int64_t items, const Divisor items_per_row, const bool has_sums)
{
    int64_t item = thread_number(), row = item;
    if (item >= items)
        return;
    int64_t channel = items_per_row.split(row) * N;
    Floats<N> sums = has_sums ? load_floats<N>(epilogue.out + item * N) : Floats<N>{};
    Floats<N> addends = epilogue.addends<N>(row, channel);
    for (int i = 0; i < N; i++)
        sums.at[i] += addends.at[i];
    epilogue.finish(sums, row, channel);
}
} // namespace

bd_status product(Stream &stream, void *x, void *weights, int64_t rows, int64_t depth, Epilogue epilogue,
                  bd_error *err)
{
    int64_t columns = epilogue.channels;
    bool has_sums = depth > 0;
    if (has_sums) {
        Gemm gemm = {rows, columns, depth, {x, depth}, {weights, columns}, {epilogue.out, columns}};
        if (epilogue.residual == epilogue.out) {
            gemm.beta = 1;
            epilogue.residual = nullptr;
        }
        BD_TRY(multiply(stream, gemm, err));
        if (!epilogue.bias && !epilogue.residual && !epilogue.is_activated)
            return BD_OK;
    }
    int width = epilogue.is_wide() ? 4 : 1;
    int64_t items = rows * columns / width;
    return launch(stream, "epilogue", width == 4 ? finish<4> : finish<1>, grid_for(items), err, epilogue,
                  items, Divisor(columns / width), has_sums);
}

bd_status run_product(Stream &stream, const nd_job &job, bd_error *err)
{
    const nd_array &x = job.operands[1];
    return product(stream, x.data, job.operands[2].data, x.shape.dims[0], x.shape.dims[1], Epilogue(job),
                   err);
}
} // namespace gpu
