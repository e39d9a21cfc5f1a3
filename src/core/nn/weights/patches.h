/* src/core/nn/weights/patches.h: the weights that the format i8x4 cannot hold. Its instructions add two
 * products in 16 bits, and in trained weights a few pairs are large enough to saturate that. The second of
 * such a pair moves to a patch, whose products are added afterwards. Private to core/nn. */
#pragma once

#include "core/nn/weights/format.h"

/* All zeros for the narrow instruction sets, which keep such weights in another format. */
typedef struct nd_patch_kernels {
    /* The bytes that a packed matrix needs for its patches; 0 if it has none. */
    size_t (*measure)(const nd_matrix *matrix);
    /* Moves them out of the matrix. */
    void (*extract)(const nd_matrix *matrix, void *patches);
    /* Adds their products to the sums that the format's `multiply` has left. */
    void (*apply)(const void *patches, const nd_block *block);
} nd_patch_kernels;

ND_ISA_TABLE(nd_patch_kernels, nd_patches_current)
