/* src/core/ops/permute.h: copies whose innermost axes are too short for a loop of their own, as in a pixel
 * shuffle or a channel shuffle. Private to core. */
#pragma once

#include "core/array/array.h"

/* Copies x to out, which has its type, if this is such a copy and both are on the host. False if it did
 * nothing. */
bool nd_try_permute(const nd_array *x, const nd_array *out);
