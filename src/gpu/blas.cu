#include "gpu/blas.h"

#include <vector>

namespace gpu
{
namespace
{
/* Some of cuBLAS's kernels spread a batch over an axis of the grid, which ends here. */
constexpr int64_t LARGEST_BATCH = 65535;

/* Multiplications that outlast a launch, so that sharing one would save less than cuBLAS's kernels do. */
constexpr double LARGE_PRODUCT = 1 << 28;

void *element_at(const Matrix &matrix, int64_t offset, nd_dtype dtype)
{
    return static_cast<char *>(matrix.data) + offset * (int64_t)nd_dtype_size(dtype);
}

/* cuBLAS is column-major, so it sees each matrix transposed, and is asked for out' = b' a'. */
cublasStatus_t call_cublas(const Stream &stream, const Gemm &g, int64_t first, int64_t count)
{
    bool is_double = g.dtype == ND_F64;
    const float narrow[] = {(float)g.alpha, (float)g.beta};
    const void *alpha = is_double ? static_cast<const void *>(&g.alpha) : &narrow[0];
    const void *beta = is_double ? static_cast<const void *>(&g.beta) : &narrow[1];
    cudaDataType type = is_double ? CUDA_R_64F : CUDA_R_32F;
    cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (!is_double && stream.options.allows_tf32 && !g.forbids_tf32)
        compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    auto op = [](const Matrix &matrix) { return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    auto start = [&](const Matrix &matrix) { return element_at(matrix, first * matrix.batch_step, g.dtype); };
    if (count == 1)
        return cublasGemmEx_64(stream.blas, op(g.b), op(g.a), g.columns, g.rows, g.depth, alpha, start(g.b),
                               type, g.b.pitch, start(g.a), type, g.a.pitch, beta, start(g.out), type,
                               g.out.pitch, compute, CUBLAS_GEMM_DEFAULT);
    return cublasGemmStridedBatchedEx_64(stream.blas, op(g.b), op(g.a), g.columns, g.rows, g.depth, alpha,
                                         start(g.b), type, g.b.pitch, g.b.batch_step, start(g.a), type,
                                         g.a.pitch, g.a.batch_step, beta, start(g.out), type, g.out.pitch,
                                         g.out.batch_step, count, compute, CUBLAS_GEMM_DEFAULT);
}

/* The stride of an axis of extent 1 may be anything, but cuBLAS checks a pitch all the same. */
Matrix matrix_of(const nd_array &a)
{
    const int64_t *dims = a.shape.dims + a.shape.rank - 2, *strides = a.strides + a.shape.rank - 2;
    bool has_rows = (dims[1] == 1 || strides[1] == 1) && (dims[0] == 1 || strides[0] >= dims[1]);
    int slow = has_rows ? 0 : 1;
    return {a.data, dims[slow] == 1 ? dims[1 - slow] : strides[slow], 0, !has_rows};
}

/* cuBLAS takes the longest of the leading axes that it can, which leaves it an extent of 1 in `leading`. */
void take_batch_axis(Walk<3> &leading, Gemm &gemm)
{
    Walk<3>::Axis *best = nullptr;
    for (Walk<3>::Axis *axis = leading.axes; axis < leading.axes + leading.rank; axis++)
        if (axis->steps[0] > 0 && axis->steps[1] >= 0 && axis->steps[2] >= 0 &&
            (!best || axis->extent.value > best->extent.value))
            best = axis;
    if (!best)
        return;
    gemm.count = best->extent.value;
    gemm.out.batch_step = best->steps[0];
    gemm.a.batch_step = best->steps[1];
    gemm.b.batch_step = best->steps[2];
    leading.count /= gemm.count;
    best->extent = Divisor(1);
}

bd_status run_by_cublas(Stream &stream, const nd_job &job, bd_error *err)
{
    const nd_array &out = job.operands[0], &a = job.operands[1], &b = job.operands[2];
    const int last = out.shape.rank - 1;
    Gemm gemm = {out.shape.dims[last - 1],
                 out.shape.dims[last],
                 a.shape.dims[last],
                 matrix_of(a),
                 matrix_of(b),
                 matrix_of(out),
                 1,
                 job.alpha,
                 job.beta,
                 out.dtype};
    Walk<3> leading = matrices_of(job);
    take_batch_axis(leading, gemm);
    for (int64_t index = 0; index < leading.count; index++) {
        Walk<3>::Offsets at = leading.at(index);
        Gemm part = gemm;
        part.out.data = element_at(gemm.out, at.of[0], out.dtype);
        part.a.data = element_at(gemm.a, at.of[1], out.dtype);
        part.b.data = element_at(gemm.b, at.of[2], out.dtype);
        BD_TRY(multiply(stream, part, err));
    }
    return BD_OK;
}
} // namespace

bd_status multiply(Stream &stream, const Gemm &gemm, bd_error *err)
{
    for (int64_t first = 0; first < gemm.count; first += LARGEST_BATCH) {
        BD_TRY(
            check(call_cublas(stream, gemm, first, BD_MIN(gemm.count - first, LARGEST_BATCH)), "gemm", err));
        BD_TRY(after_launch(stream, "gemm", err));
    }
    return BD_OK;
}

Walk<3> matrices_of(const nd_job &gemm)
{
    const nd_array &out = gemm.operands[0], &a = gemm.operands[1], &b = gemm.operands[2];
    Walk<3> leading;
    for (int axis = out.shape.rank - 3; axis >= 0; axis--)
        leading.add(out.shape.dims[axis], {out.strides[axis], a.strides[axis], b.strides[axis]});
    return leading;
}

bd_status run_gemm(Stream &stream, Jobs jobs, bd_error *err)
{
    std::vector<const nd_job *> shared;
    for (const nd_job *job : jobs) {
        const nd_shape &a = job->operands[1].shape;
        double products = (double)nd_count(&job->operands[0]) * (double)a.dims[a.rank - 1];
        /* With a depth of 0, a and b may have no address. */
        if (products >= LARGE_PRODUCT || (products > 0 && jobs.count == 1))
            BD_TRY(run_by_cublas(stream, *job, err));
        else
            shared.push_back(job);
    }
    return shared.empty() ? BD_OK : multiply_ragged(stream, {shared.data(), shared.size()}, err);
}
} // namespace gpu
