/* src/core/nn/bands.h: packs a large matrix of weights in bands, so that it is never in memory twice.
 * Private to core/nn. */
#pragma once

#include "core/nn/kernels.h"
#include "core/nn/packing.h"

/* The rows of one pass of the packed matrix, and some of its columns. */
typedef struct nd_band {
    int64_t first_row, rows;
    int64_t first_column, columns;
} nd_band;

typedef void nd_band_packer(const void *packed, const nd_array *weights, nd_band band);

typedef struct nd_band_job {
    nd_band_packer *pack;
    const void *packed;
    int64_t pass_rows;
    int panel_width;
    nd_source_use use;
    bool reorders_rows; /* a band's rows are not those of the weights, so only whole columns are ever done */
} nd_band_job;

/* Has job->pack fill job->packed from weights [K, N], by passes and in whole panels. With ND_CONSUME the
 * pages that have been packed go back to the system on the way. */
void nd_pack_in_bands(const nd_band_job *job, const nd_array *weights);
