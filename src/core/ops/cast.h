/* src/core/ops/cast.h: kernels that convert elements. Private to core. */
#pragma once

#include "core/array/dtype.h"
#include "core/ops/strip.h"

/* NULL for strings. */
nd_strip_kernel *nd_cast_kernel(nd_dtype from, nd_dtype to);
