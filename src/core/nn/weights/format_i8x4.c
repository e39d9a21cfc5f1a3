/* Four bytes in an element. The instructions add two products in 16 bits, which weights of 7 bits allow.
 * Larger ones need patches.h. */
#include "core/simd/bytes.h"

enum {
    TERMS = 4,
    ELEMENT_BYTES = 4,
    GIVES_FLOATS = false,
};

#define MOST_STEPS (VEC_LANES == 16 ? 1 : 2)
#define LOAD_ELEMENTS(p) vec_load(p)
#define ADD_PRODUCT vec_add_quad_products
#include "core/nn/weights/int8_kernel.h"
#include "core/nn/weights/patches.h"

enum {
    SAMPLED_ROWS = 64,  /* of elements */
    PATCHES_IN_ONE = 5, /* vectors of elements for each patch, below which 16-bit products are faster */
};

static bool saturates(const nd_array *weights, int64_t element, int64_t first_column)
{
    const int64_t *dims = weights->shape.dims, *strides = weights->strides;
    for (int64_t row = element * TERMS + 1; row < BD_MIN((element + 1) * TERMS, dims[0]); row += 2) {
        for (int64_t column = first_column; column < BD_MIN(first_column + VEC_LANES, dims[1]); column++) {
            int64_t at = row * strides[0] + column * strides[1];
            int pair = nd_signed_byte(weights->data, weights->dtype, at - strides[0]) +
                       nd_signed_byte(weights->data, weights->dtype, at);
            if (abs(pair) > INT16_MAX / UINT8_MAX)
                return true;
        }
    }
    return false;
}

/* Where there are patches any weights are safe, and a sample tells whether they are fast. */
static bool suits(const nd_array *weights, BD_UNUSED nd_precision precision)
{
    if (weights->dtype == ND_F32)
        return false;
    bool has_patches = KERNEL(nd_patches_current).apply;
    int64_t depth = bd_ceil_div(weights->shape.dims[0], TERMS), vectors = 0, patches = 0;
    for (int64_t row = 0; row < depth && (has_patches || !patches);
         row += has_patches ? depth / SAMPLED_ROWS | 1 : 1)
        for (int64_t column = 0; column < weights->shape.dims[1]; column += VEC_LANES, vectors++)
            patches += saturates(weights, row, column);
    return patches <= (has_patches ? vectors / PATCHES_IN_ONE : 0);
}

const nd_format KERNEL(nd_format_i8x4) = {INT8_FORMAT, .suits = suits, .multiply = multiply_in_vectors};
