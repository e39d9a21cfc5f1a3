/* tests/gpu/emulation/blas.cpp: cuBLAS's products, column-major as there, computed by OpenBLAS. */
#include <algorithm>
#include <cblas.h>
#include <cstring>
#include <cublas_v2.h>
#include <vector>

#include "emulation/machine.h"

using namespace emulation;

struct cublasContext {
    int device;
    cudaStream_t stream;
};

namespace
{
/* As it is stored, before any transposition. */
struct Matrix {
    const void *address;
    int64_t rows, columns, leading, stride;
    bool is_transposed;

    int64_t span() const
    {
        return rows && columns ? (columns - 1) * leading + rows : 0;
    }

    template <class T> T *at(int64_t index) const
    {
        const T *start = static_cast<const T *>(address) + index * stride;
        return span() ? static_cast<T *>(reach(start, (size_t)span() * sizeof(T), sizeof(T))) : nullptr;
    }
};

struct Product {
    Matrix a, b, c;
    int64_t depth, count;
    double alpha, beta;
    bool is_tf32;
};

Matrix stored(const void *address, cublasOperation_t op, int64_t rows, int64_t columns, int64_t leading,
              int64_t stride)
{
    bool is_transposed = op == CUBLAS_OP_T;
    return {address,      is_transposed ? columns : rows, is_transposed ? rows : columns, leading, stride,
            is_transposed};
}

/* Tensor cores keep 10 bits of each operand's fraction. */
float to_tf32(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = isfinite(value) ? (bits + 0x1000) & ~0x1fffU : bits;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* One matrix of a batch for OpenBLAS: as it lies, or a dense copy if it must be rounded or its leading
 * dimension needs 64 bits. */
template <class T> struct Operand {
    std::vector<T> copy;
    T *data;
    int leading;

    Operand(const Matrix &matrix, int64_t index, bool is_tf32)
        : data(matrix.at<T>(index)), leading((int)matrix.leading)
    {
        if (!is_tf32 && matrix.leading <= INT32_MAX)
            return;
        for (int64_t i = 0; i < matrix.rows * matrix.columns; i++) {
            T value = data[i / matrix.rows * matrix.leading + i % matrix.rows];
            copy.push_back(is_tf32 ? to_tf32((float)value) : value);
        }
        data = copy.data();
        leading = (int)std::max<int64_t>(matrix.rows, 1);
    }
};

template <class T, class Gemm> void multiply(const Product &p, Gemm gemm)
{
    auto op = [](const Matrix &matrix) { return matrix.is_transposed ? CblasTrans : CblasNoTrans; };
    for (int64_t index = 0; index < p.count; index++) {
        Operand<T> a(p.a, index, p.is_tf32), b(p.b, index, p.is_tf32), c(p.c, index, false);
        gemm(CblasColMajor, op(p.a), op(p.b), (int)p.c.rows, (int)p.c.columns, (int)p.depth,
             (T)(p.alpha * (settings.wrong ? 1.5 : 1)), a.data, a.leading, b.data, b.leading, (T)p.beta,
             c.data, c.leading);
        for (int64_t i = 0; i < (int64_t)c.copy.size(); i++)
            p.c.at<T>(index)[i / p.c.rows * p.c.leading + i % p.c.rows] = c.data[i];
    }
}

/* Results may follow one another, or share their columns. */
void check_results_are_apart(const Matrix &c, int64_t count)
{
    bool follow = c.stride >= c.span();
    bool interleave = c.stride >= c.rows && (count - 1) * c.stride + c.rows <= c.leading;
    if (count > 1 && !follow && !interleave)
        fault("the results of a batched product overlap");
}

double scalar_at(const void *address, bool is_double)
{
    return is_double ? *static_cast<const double *>(address) : *static_cast<const float *>(address);
}
} // namespace

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_INVALID_VALUE
               ? "an unsupported value or parameter was passed to the function"
               : "the function failed to launch on the GPU";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    auto held = enter();
    if (is_lost(current_device))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = new cublasContext{current_device, nullptr};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    auto held = enter();
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    finish_device(handle->device);
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    auto held = enter();
    if (device_of(stream) != handle->device)
        fault("a cuBLAS handle was given another device's stream");
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
    const void *alpha, const void *a, cudaDataType a_type, int64_t lda, long long a_stride, const void *b,
    cudaDataType b_type, int64_t ldb, long long b_stride, const void *beta, void *c, cudaDataType c_type,
    int64_t ldc, long long c_stride, int64_t count, cublasComputeType_t compute, cublasGemmAlgo_t)
{
    auto held = enter();
    if (handle->device != current_device)
        fault("a cuBLAS handle was used while another device was current");
    bool is_double = compute == CUBLAS_COMPUTE_64F;
    if (a_type != (is_double ? CUDA_R_64F : CUDA_R_32F) || b_type != a_type || c_type != a_type)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    Product p = {stored(a, op_a, m, k, lda, a_stride),
                 stored(b, op_b, k, n, ldb, b_stride),
                 stored(c, CUBLAS_OP_N, m, n, ldc, c_stride),
                 k,
                 count,
                 scalar_at(alpha, is_double),
                 scalar_at(beta, is_double),
                 compute == CUBLAS_COMPUTE_32F_FAST_TF32};
    for (const Matrix &matrix : {p.a, p.b, p.c})
        if (matrix.rows < 0 || matrix.columns < 0 || count < 0 ||
            matrix.leading < std::max<int64_t>(matrix.rows, 1))
            return CUBLAS_STATUS_INVALID_VALUE;
    if (m == 0 || n == 0 || count == 0)
        return CUBLAS_STATUS_SUCCESS;
    if (a_stride < 0 || b_stride < 0)
        fault("cuBLAS does not promise to take a negative stride");
    check_results_are_apart(p.c, count);
    counts.products++;
    cudaError_t status = enqueue_launch(handle->stream, [=] {
        if (is_double)
            multiply<double>(p, cblas_dgemm);
        else
            multiply<float>(p, cblas_sgemm);
    });
    return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                               int64_t m, int64_t n, int64_t k, const void *alpha, const void *a,
                               cudaDataType a_type, int64_t lda, const void *b, cudaDataType b_type,
                               int64_t ldb, const void *beta, void *c, cudaDataType c_type, int64_t ldc,
                               cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
    return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                         ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}
