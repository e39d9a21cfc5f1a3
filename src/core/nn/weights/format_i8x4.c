/* Four bytes in an element. The instructions add two products in 16 bits, which weights of 7 bits allow. */
#include <stdbool.h>

enum {
    TERMS = 4,
    ELEMENT_BYTES = 4,
    GIVES_FLOATS = false,
};

#define LOAD_ELEMENTS(p) vec_load(p)
#define ADD_PRODUCT(sum, row, elements)                                                                      \
    vec_pinned((vec)ivec_dot_quads((ivec)(row), (ivec)(elements), (ivec)(sum)))
#include "core/nn/weights/int8_kernel.h"

static bool suits(const nd_array *weights, BD_UNUSED nd_precision precision)
{
    if (weights->dtype == ND_F32)
        return false;
    const int64_t *strides = weights->strides;
    for (int64_t row = 1; nd_count(weights) > 0 && row < weights->shape.dims[0]; row += 2) {
        for (int64_t column = 0; column < weights->shape.dims[1]; column++) {
            int64_t at = row * strides[0] + column * strides[1];
            int pair = nd_signed_byte(weights->data, weights->dtype, at - strides[0]) +
                       nd_signed_byte(weights->data, weights->dtype, at);
            if (abs(pair) > INT16_MAX / UINT8_MAX)
                return false;
        }
    }
    return true;
}

const nd_format KERNEL(nd_format_i8x4) = {INT8_FORMAT, .suits = suits, .multiply = multiply_in_vectors};
