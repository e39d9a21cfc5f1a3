#include "functions.h"

#include "core/simd/functions.h"

VEC_INLINE vec vec_swish(vec x)
{
    return vec_gated(x, x);
}

#define DEFINE(name)                                                                                         \
    static float lane_##name(float x, int lane)                                                              \
    {                                                                                                        \
        vec v = {0};                                                                                         \
        v[lane % VEC_LANES] = x;                                                                             \
        return vec_##name(v)[lane % VEC_LANES];                                                              \
    }
#define LIST(name) lane_##name,

EACH_FUNCTION(DEFINE)
const function_table KERNEL(functions) = {EACH_FUNCTION(LIST)};
