/* src/core/nn/scan.h: the two halves of nd_conv_run and of nd_pool2d, for the files of core/nn. */
#pragma once

#include "core/nn/conv.h"
#include "core/nn/kernels.h"

/* Checks the arrays, without looking at their elements, and describes them. */
BD_MUST_USE bd_status nd_conv_scan(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                   const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan,
                                   bd_error *err);

/* On the CPU. */
BD_MUST_USE bd_status nd_conv_run_scan(const nd_conv *conv, const nd_scan *scan, bd_error *err);

/* Likewise. */
BD_MUST_USE bd_status nd_pool_scan(const nd_array *x, const nd_window *window, const nd_pads *pads,
                                   const nd_array *out, nd_scan *scan, bd_error *err);
BD_MUST_USE bd_status nd_pool_run_scan(nd_pooling kind, const nd_scan *scan, bd_error *err);

/* The products in one output. */
int64_t nd_conv_depth(const nd_conv *conv);
