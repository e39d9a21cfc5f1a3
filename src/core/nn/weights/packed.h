/* src/core/nn/weights/packed.h: the inside of an nd_packed. Private to core/nn. */
#pragma once

#include <stdatomic.h>

#include "core/nn/weights/device.h"
#include "core/nn/weights/format.h"

struct nd_packed {
    nd_matrix matrix;
    int64_t depth;               /* K; the matrix's own counts elements */
    bool has_zero_points;        /* other than 0 */
    atomic_bool sweeps_back;     /* a hint that changes no result, so even a const one may write it */
    nd_device_weights offloaded; /* in place of the matrix's data */
    const struct nd_patch_kernels *patching; /* NULL unless it has patches */
    void *patches;
};

/* The fastest for weights [K, N] of float32, ND_U8 or ND_I8. */
const nd_format *nd_format_for(const nd_array *weights, nd_precision precision);

/* With room for `count` matrices, still to be packed. Float weights get none if they are for a
 * device. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_packed_alloc(const nd_format *format, int64_t depth, int64_t columns, int64_t count,
                                      bool is_for_device, nd_packed **out, bd_error *err);

/* Turns one matrix, packed as float32, into 16-bit fixed point if the options allow it and that is faster.
 */
BD_MUST_USE bd_status nd_matrix_narrow(nd_matrix *matrix, const nd_pack_options *options, bd_error *err);

/* Uninitialised, aligned memory for weights, to be passed to free(); NULL if there is none. */
void *nd_weights_alloc(size_t bytes);

enum {
    ND_BAND_COUNT = 12
};

/* Gives back to the system the whole pages among the first `bytes`. */
void nd_discard_pages(void *start, size_t bytes);

/* Packs weights [K, N] a band at a time. With ND_CONSUME the pages that have been packed go back to the
 * system on the way. A convolution's K is channels * `taps`, which the matrix gets tap by tap; otherwise taps
 * is 1. */
void nd_pack_in_bands(const nd_matrix *matrix, const nd_array *weights, int64_t taps, nd_source_use use);
