/* src/core/nn/common/epilogue.h: what a product or a convolution does to its sums before they leave the
 * cache.
 *
 * The rules of core/nn: arrays are dense and in c order, and the caller provides `out`. Every function is
 * safe from any thread. An output's bits depend neither on the other rows or images of the call nor on the
 * number of threads. The tuned kernels take float32, share big jobs with idle workers, and give BD_INVALID
 * for wrong shapes. The general forms are composed from core/ops; their caller has checked the shapes, and
 * their outputs overlap no input. */
#pragma once

#include "core/array/array.h"
#include "core/device/parameters.h"

/* out = activation(sums + bias + residual). All zeros does nothing. */
typedef struct nd_epilogue {
    const nd_array *bias;     /* NULL, or one element for each index of out's last axis */
    const nd_array *residual; /* NULL, or as many elements as out. It may be out itself */
    nd_activation activation;
} nd_epilogue;
