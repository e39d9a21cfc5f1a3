/* src/core/ml/distances.h: Euclidean distances from rows to fixed points. Arrays are dense, and all ND_F32 or
 * all ND_F64. A row's result does not depend on the other rows. */
#pragma once

#include "core/array/context.h"
#include "core/simd/isa.h"

enum {
    ND_PANEL_BYTES = 256, /* one feature of a panel's points */
};

/* Rearranges [points, features] as [panels, features, points of a panel]. The caller releases *out. */
BD_MUST_USE bd_status nd_pack_points(const nd_array *points, nd_array *out, nd_context *ctx);

/* x is [rows, features] and `out` [rows, points]. They are summed from differences, and not taken from a
 * product, which would cancel between near points. */
BD_MUST_USE bd_status nd_distances(const nd_array *x, const nd_array *packed, bool is_squared,
                                   const nd_array *out, nd_context *ctx);

typedef struct nd_distance_job {
    const void *x, *packed;
    void *out;
    int64_t rows, features, points;
    bool is_squared;
} nd_distance_job;

/* Each does the panels in [begin, end) of a job. */
typedef struct nd_distance_kernel_table {
    void (*f32)(void *job, int64_t begin, int64_t end);
    void (*f64)(void *job, int64_t begin, int64_t end);
} nd_distance_kernel_table;
ND_ISA_TABLE(nd_distance_kernel_table, nd_distance_kernels)
