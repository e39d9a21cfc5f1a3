/* src/core/nn/common/output.h: where a kernel puts its results. Strides count elements. */
#pragma once

#include "core/nn/common/epilogue.h"

/* Rows of results, and the epilogue that they go through. */
typedef struct nd_output {
    float *data;
    int64_t stride;
    const float *bias;   /* or NULL */
    const float *addend; /* or NULL */
    int64_t addend_stride;
    nd_activation activation;
} nd_output;

/* The part of an output that starts at a row and a column. */
static inline nd_output nd_output_at(const nd_output *whole, int64_t row, int64_t column)
{
    nd_output part = *whole;
    part.data = part.data ? part.data + row * part.stride + column : NULL;
    part.bias = part.bias ? part.bias + column : NULL;
    part.addend = part.addend ? part.addend + row * part.addend_stride + column : NULL;
    return part;
}

/* Columns padded to whole panels. */
static inline int64_t nd_padded(int64_t columns, int panel_width)
{
    return (columns + panel_width - 1) & -(int64_t)panel_width;
}
