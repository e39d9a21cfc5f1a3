/* src/serving/format/halves.h: FP16 and BF16, which go to and from JSON by way of FP32. */
#pragma once

#include "core/ops/copy.h"
#include "core/profiler/record.h"

static inline bool bd_is_half(nd_dtype dtype)
{
    return dtype == ND_F16 || dtype == ND_BF16;
}

/* nd_cast, hidden from the profiler: it is no part of a model, and a client's NaN is no cause for panic. */
BD_MUST_USE static inline bd_status bd_cast_quietly(const nd_array *x, const nd_array *out, bd_error *err)
{
    return ND_UNPROFILED(nd_cast(x, out, ND_HOST(err)));
}
