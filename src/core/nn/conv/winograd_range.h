/* src/core/nn/conv/winograd_range.h: which outputs Winograd's method must leave to a direct sum, on any
 * backend.
 *
 * The method mixes all 6x6 pixels of a tile into each of its 4x4 outputs, so an output's rounding error
 * follows the tile's largest pixel, even one outside its own window. A pixel's size is the largest magnitude
 * among its channels. An output is summed directly if the tile has a pixel more than ND_WINOGRAD_MAX_RATIO
 * times the size of all in its window, or one that is NaN or not below ND_WINOGRAD_MAX_SIZE.
 *
 * Most tiles are cleared without reading all their pixels. Each pixel is in one of the four corner points,
 * with a factor of at least ND_WINOGRAD_LEAST_FACTOR, so those points estimate the largest size from above.
 * And each window holds one of the four central pixels, which bound its size from below. */
#pragma once

#define ND_WINOGRAD_MAX_RATIO 64.0F
#define ND_WINOGRAD_MAX_SIZE 0x1p100F /* the transforms of larger values may overflow */
#define ND_WINOGRAD_LEAST_FACTOR 0.75F
