/* Between floats and 8-bit integers. */
#include "core/nn/common/bytes_kernel.h"
#include "core/nn/quantize/kernels.h"

VEC_INLINE void widen_range(vec x, vec *low, vec *high)
{
    x = vec_zero_where(vec_is_nan(x), x);
    *low = vec_min(x, *low);
    *high = vec_max(x, *high);
}

static void range(const float *x, int64_t count, float *least, float *greatest)
{
    vec low = {0};
    vec high = {0};
    int64_t whole = count / VEC_LANES * VEC_LANES;
#pragma GCC unroll 4
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        widen_range(vec_load(x + i), &low, &high);
    widen_range(vec_load_first(x + whole, (size_t)(count - whole)), &low, &high);
    *least = vec_reduce_min(low);
    *greatest = vec_reduce_max(high);
}

static void quantize(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype, void *out)
{
    int32_t shift = dtype == ND_I8 ? 0x80 : 0, zero_point = quantization.zero_point + shift;
    vec high = vec_set((float)(UINT8_MAX - zero_point));
    float end[VEC_BYTES] = {0};
    for (int64_t i = 0; i < count; i += VEC_BYTES) {
        const float *from =
            count - i < VEC_BYTES ? memcpy(end, x + i, (size_t)(count - i) * sizeof *x) : x + i;
        vec steps[VEC_QUARTERS];
        UNROLLED
        for (int64_t v = 0; v < VEC_QUARTERS; v++)
            steps[v] = vec_load(from + v * VEC_LANES) / quantization.scale;
        bvec_store_up_to((uint8_t *)out + i, count - i,
                         bvec_from_floats(steps, high, zero_point) ^ (uint8_t)shift);
    }
}

/* Flipping the top bit adds 128 to a signed byte. */
static void dequantize(const void *x, int64_t count, nd_quantization quantization, nd_dtype dtype, float *out)
{
    int32_t shift = dtype == ND_I8 ? 0x80 : 0;
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        ivec steps = (ivec_load_bytes_up_to((const uint8_t *)x + i, count - i) ^ shift) -
                     (quantization.zero_point + shift);
        vec_store_up_to(out + i, count - i, vec_from_ints(steps) * quantization.scale);
    }
}

const nd_quantize_kernels KERNEL(nd_quantize_current) = {range, quantize, dequantize, KERNEL(nd_round)};
