/* Any bytes on any CPU: two in an element, multiplied in 16 bits. */
#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"

enum {
    TERMS = 2,
    ELEMENT_BYTES = 2,
    GIVES_FLOATS = false,
};

VEC_INLINE vec load_elements(const void *p)
{
    return (vec)ivec_load_byte_pairs(p);
}

VEC_INLINE vec add_product(vec sum, vec row, vec elements)
{
    return vec_pinned((vec)ivec_dot_pairs((ivec)row, (ivec)elements, (ivec)sum));
}

#include "core/nn/weights/int8_kernel.h"

static bool suits(const nd_array *weights, BD_UNUSED nd_precision precision)
{
    return weights->dtype != ND_F32;
}

const nd_format KERNEL(nd_format_i8x2) = {INT8_FORMAT, .suits = suits, .multiply = multiply_in_vectors};
