/* src/gpu/blas.h: products of row-major matrices. */
#pragma once

#include "gpu/jobs.h"
#include "gpu/walk.cuh"

namespace gpu
{
/* Steps count elements. */
struct Matrix {
    void *data;
    int64_t pitch;      /* from a row to the next, or if it is transposed from a column to the next */
    int64_t batch_step; /* not negative */
    bool is_transposed;
};

/* `count` times: out [rows, columns] = alpha a [rows, depth] b [depth, columns] + beta out. No size is 0, and
 * out is not transposed. */
struct Gemm {
    int64_t rows, columns, depth;
    Matrix a, b, out;
    int64_t count = 1;
    double alpha = 1, beta = 0;
    nd_dtype dtype = ND_F32;
    bool forbids_tf32 = false;
};

/* By cuBLAS. */
BD_MUST_USE bd_status multiply(Stream &stream, const Gemm &gemm, bd_error *err);

/* Where each matrix of an ND_JOB_GEMM's three operands begins, in elements. */
Walk<3> matrices_of(const nd_job &gemm);

/* Any number of ND_JOB_GEMMs in one launch of our own kernel, which never uses TF32. */
BD_MUST_USE bd_status multiply_ragged(Stream &stream, Jobs jobs, bd_error *err);
} // namespace gpu
