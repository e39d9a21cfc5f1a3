/* src/core/nn/pool/kernels.h: the inner loops of pooling, for each ISA, and the two halves of nd_pool2d.
 * Private to core/nn. */
#pragma once

#include "core/nn/common/scan.h"
#include "core/nn/pool/pool.h"
#include "core/simd/isa.h"

/* Each makes one line; lines are counted through all images. The scratch holds a line of input. */
typedef struct nd_pool_kernels {
    void (*pool)(const nd_scan *scan, int64_t line, nd_pool_kind kind, float *scratch);
    void (*max_pool_bytes)(const nd_scan *scan, int64_t line, const uint8_t *x, uint8_t *out);
} nd_pool_kernels;

ND_ISA_TABLE(nd_pool_kernels, nd_pool_current)

/* The first checks the arrays and describes them; the second runs on the CPU. */
BD_MUST_USE bd_status nd_pool_scan(const nd_array *x, const nd_window *window, const nd_pads *pads,
                                   const nd_array *out, nd_scan *scan, bd_error *err);
BD_MUST_USE bd_status nd_pool_run_scan(nd_pool_kind kind, const nd_scan *scan, bd_error *err);
