/* src/core/nn/quantize/kernels.h: the inner loops of quantisation, for each ISA. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "core/simd/isa.h"

typedef struct nd_quantize_kernels {
    /* The least and the greatest of 0 and the values that are not NaN. */
    void (*range)(const float *x, int64_t count, float *least, float *greatest);
    void (*quantize)(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype, void *out);
    void (*dequantize)(const void *x, int64_t count, nd_quantization quantization, nd_dtype dtype,
                       float *out);
    void (*round)(const float *x, int64_t count, nd_quantization rounding, float *out);
} nd_quantize_kernels;

ND_ISA_TABLE(nd_quantize_kernels, nd_quantize_current)
