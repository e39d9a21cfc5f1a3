#include "core/nn/common/kernel.h"
#include "core/nn/resize/kernels.h"
#include "core/simd/lookup.h"
#include "core/simd/quads.h"

enum {
    LOOKED_UP = 16 /* elements that vec_look_up reaches */
};

VEC_INLINE vec load_elements(const void *x, bool are_bytes, int64_t at, int64_t left)
{
    if (!are_bytes)
        return vec_load_up_to((const float *)x + at, left);
    if (left >= VEC_LANES)
        return vec_from_ints(ivec_load_bytes((const uint8_t *)x + at));
    uint8_t few[VEC_LANES] = {0};
    memcpy(few, (const uint8_t *)x + at, (size_t)left);
    return vec_from_ints(ivec_load_bytes(few));
}

/* A vector of an item's elements at a time. It runs on into the next item, which then overwrites that part.
 */
VEC_INLINE void blend_items(const nd_resampling r, const void *x, bool are_bytes, int64_t begin, int64_t end,
                            float *out)
{
    const float *weights = r.weights;
    int64_t size = r.extent * r.inner;
    for (int64_t i = begin, room = (end - begin) * r.inner; i < end; i++, out += r.inner, room -= r.inner) {
        float first = weights[i], second = weights[r.count + i];
        int64_t a = r.sources[i] * r.inner, b = r.sources[r.count + i] * r.inner, c = 0;
        if (r.taps == 2 && first != 0 && second != 0) {
            int64_t whole = BD_MIN(r.inner, BD_MIN(room, size - BD_MAX(a, b)) - (VEC_LANES - 1));
            for (; c < whole; c += VEC_LANES)
                vec_store(out + c, vec_fma(load_elements(x, are_bytes, b + c, VEC_LANES), vec_set(second),
                                           vec_fma(load_elements(x, are_bytes, a + c, VEC_LANES),
                                                   vec_set(first), vec_set(0))));
        }
        for (; c < r.inner; c += VEC_LANES) {
            vec sum = vec_set(0);
            for (int64_t tap = i; tap < r.taps * r.count; tap += r.count) {
                int64_t at = r.sources[tap] * r.inner + c;
                if (weights[tap] != 0)
                    sum = vec_fma(load_elements(x, are_bytes, at, size - at), vec_set(weights[tap]), sum);
            }
            vec_store_up_to(out + c, room - c, sum);
        }
    }
}

/* The same for the pixels of a picture, of which a whole vector would hold many. */
static void blend_pixels(const nd_resampling r, const float *x, int64_t begin, int64_t end, float *out)
{
    const float *weights = r.weights;
    for (int64_t i = begin; i < end; i++, out += r.inner) {
        quad sum = {0};
        for (int64_t tap = i; tap < r.taps * r.count; tap += r.count) {
            const float *pixel = x + r.sources[tap] * r.inner;
            if (weights[tap] == 0)
                continue;
            if (__builtin_expect(r.sources[tap] < r.extent - 1, 1))
                sum += *(const quad *)pixel * weights[tap];
            else
                sum += (quad){pixel[0], pixel[1], r.inner > 2 ? pixel[2] : 0, r.inner > 3 ? pixel[3] : 0} *
                       weights[tap];
        }
        if (i < end - 1)
            *(quad *)out = sum;
        else
            memcpy(out, &(quad){sum[0], sum[1], sum[2], sum[3]}, (size_t)r.inner * sizeof(float));
    }
}

/* For items of one element: a vector of items at a time. Where a line is enlarged their sources lie close. */
static void blend_elements(const nd_resampling r, const float *x, int64_t begin, int64_t end, float *out)
{
    for (int64_t i = begin; i < end; i += VEC_LANES) {
        vec sum = vec_set(0);
        for (int64_t tap = i; tap < r.taps * r.count; tap += r.count) {
            vec weights = vec_load_up_to((const float *)r.weights + tap, end - i), found;
            ivec sources = (ivec)vec_load_up_to((const float *)r.sources + tap, end - i);
            int32_t base = (int32_t)BD_MIN(r.sources[tap], r.extent - LOOKED_UP);
            uvec near = (uvec)sources - (uint32_t)base;
            if (base >= 0 && !vec_any((near >= LOOKED_UP) & (weights != 0))) {
                found = vec_look_up(x + base, near);
            } else {
                float lanes[VEC_LANES];
                UNROLLED
                for (int lane = 0; lane < VEC_LANES; lane++)
                    lanes[lane] = x[sources[lane]];
                found = vec_load(lanes);
            }
            sum = vec_fma(vec_zero_where(weights == 0, found), weights, sum);
        }
        vec_store_up_to(out + i - begin, end - i, sum);
    }
}

static void resample(const nd_resampling *how, const void *x, int64_t begin, int64_t end, float *out)
{
    if (how->reads_bytes)
        blend_items(*how, x, true, begin, end, out);
    else if (how->inner > 4)
        blend_items(*how, x, false, begin, end, out);
    else if (how->inner > 1)
        blend_pixels(*how, x, begin, end, out);
    else
        blend_elements(*how, x, begin, end, out);
}

enum {
    HALF_A_BYTE = 1 << (ND_BYTE_WEIGHT_BITS - 1)
};

static void weigh_bytes(const uint8_t *rows, int64_t size, const int32_t *weights, int64_t taps, uint8_t *out)
{
    for (int64_t i = 0; i < size && size < VEC_LANES; i++) {
        int32_t sum = HALF_A_BYTE;
        for (int64_t t = 0; t < taps; t++)
            sum += rows[t * size + i] * weights[t];
        out[i] = (uint8_t)BD_MIN(BD_MAX(sum >> ND_BYTE_WEIGHT_BITS, 0), UINT8_MAX);
    }
    for (int64_t next = 0; next < size && size >= VEC_LANES; next += VEC_LANES) {
        int64_t i = BD_MIN(next, size - VEC_LANES); /* the last vector goes back over what is done */
        ivec sum = ivec_set(HALF_A_BYTE);
        for (int64_t t = 0; t < taps; t++)
            sum += ivec_load_bytes(rows + t * size + i) * weights[t];
        sum = (sum >> ND_BYTE_WEIGHT_BITS) & (sum > 0);
        ivec_store_bytes(out + i, sum | (sum > UINT8_MAX));
    }
}

const nd_resize_kernels KERNEL(nd_resize_current) = {resample, weigh_bytes};
