/* Products with weights of 2, 4 or 8 bits that have a scale for each block. */
#include "core/nn/matmul/matmul.h"
#include "core/nn/weights/blockwise.h"
#include "support.h"

/* The weights lie column after column, with their codes' low bits first. */
static double weight_at(const nd_blockwise *w, int64_t row, int64_t column)
{
    int64_t bit = (column * w->depth + row) * w->codes.bits;
    int64_t block = column * w->scale_steps[1] + row / w->block_size;
    int code = w->codes.data[bit / 8] >> bit % 8 & ((1 << w->codes.bits) - 1);
    double level = w->levels ? w->levels[code] : (double)code;
    return (level - (w->zero_points ? w->zero_points[block] : w->common_zero_point)) * w->scales[block];
}

static void check_sums(const nd_blockwise *w, const nd_array *x, const nd_epilogue *epilogue,
                       const nd_array *out)
{
    for (int64_t i = 0; i < nd_count(out); i++) {
        double sum = 0;
        for (int64_t k = 0; k < w->depth; k++)
            sum += floats(x)[i / w->columns * w->depth + k] * weight_at(w, k, i % w->columns);
        if (!(fabs(floats(out)[i] - finished(epilogue, i, sum)) < 1e-4))
            fail_msg("element %d is %g, not %g", (int)i, floats(out)[i], finished(epilogue, i, sum));
    }
}

static void check_first_rows(const nd_packed *packed, const nd_array *x, nd_epilogue epilogue,
                             const nd_array *all)
{
    for (int64_t rows = 1; rows <= 4; rows++) {
        GUARDED out = blank(ND_F32, ND_SHAPE(rows, all->shape.dims[1]));
        nd_array some = part_of(x, 0, rows), expected = part_of(all, 0, rows);
        nd_epilogue own = in_place(epilogue, &out);

        assert_ok(nd_matmul_packed(packed, &some, &own, &out, ND_HOST(&err)), err);

        assert_same_bits(&out, &expected);
    }
}

static void a_product_is_right_and_a_row_has_the_same_bits_among_any_number(BD_UNUSED void **state)
{
    for (int trial = 0; trial < 24; trial++) {
        int bits = 2 << trial % 3;
        int64_t rows = between(4, 9), depth = between(1, 300), columns = between(1, 140);
        int64_t block_size = trial % 8 == 7 ? 3 : 16 << between(0, 4),
                blocks = bd_ceil_div(depth, block_size);
        GUARDED codes = noise(ND_U8, ND_SHAPE(bd_ceil_div(depth * columns * bits, 8)));
        GUARDED scales = noise(ND_F32, ND_SHAPE(columns, blocks));
        GUARDED zero_points = noise(ND_F32, &scales.shape);
        GUARDED levels = noise(ND_F32, ND_SHAPE(16));
        GUARDED x = noise(ND_F32, ND_SHAPE(rows, depth));
        GUARDED bias = noise(ND_F32, ND_SHAPE(columns));
        GUARDED residual = noise(ND_F32, ND_SHAPE(rows, columns));
        GUARDED out = blank(ND_F32, &residual.shape);
        for (int64_t i = 0; i < nd_count(&scales); i++)
            floats(&scales)[i] /= (float)(1 << bits);
        nd_blockwise w = {depth,
                          columns,
                          BD_MIN(block_size, depth),
                          {codes.data, bits, bits},
                          {1, depth},
                          .levels = bits == 4 && trial % 2 ? levels.data : NULL,
                          .scales = scales.data,
                          .scale_steps = {1, blocks},
                          .scale_divisor = 1,
                          .zero_points = between(0, 1) ? zero_points.data : NULL,
                          .common_zero_point = 2,
                          .zero_steps = {1, blocks}};
        nd_epilogue epilogue = random_epilogue(&bias, &residual);
        BD_AUTO(nd_packed) packed = NULL;
        assert_ok(nd_blockwise_pack(&w, &packed, &err), err);

        assert_ok_on_workers(nd_matmul_packed(packed, &x, &epilogue, &out, ND_HOST(&err)));

        check_sums(&w, &x, &epilogue, &out);
        check_first_rows(packed, &x, epilogue, &out);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_is_right_and_a_row_has_the_same_bits_among_any_number),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
