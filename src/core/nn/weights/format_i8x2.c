/* Any bytes on any CPU: two in an element, multiplied in 16 bits. */
#include "core/simd/pairs.h"

enum {
    TERMS = 2,
    ELEMENT_BYTES = 2,
    GIVES_FLOATS = false,
};

#define MOST_STEPS (VEC_LANES == 16 ? 1 : 2)
#define LOAD_ELEMENTS(p) ((vec)ivec_load_byte_pairs(p))
#define ADD_PRODUCT(sum, row, elements) vec_pinned(vec_add_pair_products(sum, row, elements, false))
#include "core/nn/weights/int8_kernel.h"

static bool suits(const nd_array *weights, BD_UNUSED nd_precision precision)
{
    return weights->dtype != ND_F32;
}

const nd_format KERNEL(nd_format_i8x2) = {INT8_FORMAT, .suits = suits, .multiply = multiply_in_vectors};
