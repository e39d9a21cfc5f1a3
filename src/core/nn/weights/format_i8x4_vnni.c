/* Any four bytes in an element, on a CPU with VNNI. */
#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"

#if VEC_HAS_ANY_QUADS

enum {
    TERMS = 4,
    ELEMENT_BYTES = 4,
    GIVES_FLOATS = false,
};

#define LOAD_ELEMENTS(p) vec_load(p)
#define ADD_PRODUCT(sum, row, elements) ((vec)ivec_dot_any_quads((ivec)(row), (ivec)(elements), (ivec)(sum)))
#include "core/nn/weights/int8_kernel.h"

enum {
    AMX_MIN_DEPTH = 16,
    AMX_MIN_ROWS = 7,
};

static bool suits(const nd_array *weights, BD_UNUSED nd_precision precision)
{
    return weights->dtype != ND_F32 && nd_isa_has_vnni();
}

/* Sums of integers are exact, so those of a few rows can be left to the vectors, which are faster there. */
static void multiply(const nd_block *block)
{
    if (VEC_HAS_AMX && block->matrix.depth >= AMX_MIN_DEPTH && block->row_count >= AMX_MIN_ROWS &&
        nd_isa_current() == ND_ISA_AMX)
        KERNEL(nd_amx_multiply_int8)(block);
    else
        multiply_in_vectors(block);
}

const nd_format KERNEL(nd_format_i8x4_vnni) = {INT8_FORMAT, .suits = suits, .multiply = multiply};

#else
const nd_format KERNEL(nd_format_i8x4_vnni) = {0};
#endif
