/* src/core/ops/cast.h: kernels that convert elements. Private to core. */
#pragma once

#include "core/ops/loop.h"

/* Indexed by source and then target. NULL for strings. */
extern nd_kernel *const nd_cast_kernels[ND_DTYPE_COUNT][ND_DTYPE_COUNT];
