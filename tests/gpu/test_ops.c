/* The device's ops against the CPU's, on seeded random views. */
#include "twins.h"

#include "core/ops/index.h"

#define EACH_DTYPE(dtype, set)                                                                               \
    for (nd_dtype dtype = 0; (dtype) < ND_STRING; (dtype)++)                                                 \
        if (ND_TYPE(dtype) & (set))
#define STORAGE_TYPES (ND_TYPE(ND_F16) | ND_TYPE(ND_BF16))

static double tolerance_of(nd_dtype dtype)
{
    return dtype == ND_F32 ? 4e-6 : 1e-13;
}

static nd_array *any_view(uint64_t *seed, nd_dtype dtype, const nd_shape *shape)
{
    float low = ND_TYPE(dtype) & (ND_FLOATS | ND_SIGNED) ? -6 : 0;
    return random_view(seed, dtype, shape, low, dtype == ND_BOOL ? 2 : 6, NULL);
}

/* Of any bits at all, in half of its elements. */
static nd_array *wild_view(uint64_t *seed, nd_dtype dtype, const nd_shape *shape)
{
    nd_array *a = any_view(seed, ND_TYPE(dtype) & STORAGE_TYPES ? ND_U16 : dtype, shape);
    a->dtype = dtype;
    for (int64_t i = 0; dtype != ND_BOOL && i < nd_count(a); i++)
        if (random_int(seed, 0, 1))
            memcpy(address_of(a, i), &(uint64_t){random_bits(seed)}, nd_dtype_size(dtype));
    return a;
}

/* With the values at which functions go wrong, and some axes left to broadcast. */
static nd_array *operand(uint64_t *seed, nd_dtype dtype, nd_shape shape)
{
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = random_int(seed, 0, 5) ? shape.dims[axis] : 1;
    nd_array *a = (ND_TYPE(dtype) & ND_FLOATS ? any_view : wild_view)(seed, dtype, &shape);
    add_special_values(seed, a);
    return a;
}

static void every_unary_function_agrees(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (nd_unary_op op = 0; op < ND_UNARY_COUNT; op++)
        EACH_DTYPE (dtype, nd_unary_dtypes(op))
            for (int round = 0; round < 4; round++, release_kept()) {
                nd_shape shape = round ? random_shape(&seed, 0) : *ND_SHAPE(256);
                nd_array *x = operand(&seed, dtype, shape);
                nd_array *out = any_view(&seed, op >= ND_IS_NAN ? ND_BOOL : dtype, &shape);
                ON_BOTH (tolerance_of(dtype), "unary op %d, round %d", op, round)
                    OK(nd_unary_with(op, 0.75F, 0.5F, twin(x), twin(out), &ctx));
            }
}

static void every_binary_function_agrees(BD_UNUSED void **state)
{
    uint64_t seed = 2;
    for (nd_binary_op op = 0; op < ND_BINARY_COUNT; op++)
        EACH_DTYPE (dtype, nd_binary_dtypes(op))
            for (int round = 0; round < 4; round++, release_kept()) {
                nd_shape shape = round ? random_shape(&seed, 0) : *ND_SHAPE(16, 32);
                nd_array *x = operand(&seed, dtype, shape), *y = operand(&seed, dtype, shape);
                bool compares = op >= ND_EQUAL && op <= ND_GREATER_EQUAL;
                nd_array *out = any_view(&seed, compares ? ND_BOOL : dtype, &shape);
                ON_BOTH (op == ND_POW ? tolerance_of(dtype) : 0, "binary op %d, round %d", op, round)
                    OK(nd_binary(op, twin(x), twin(y), twin(out), &ctx));
            }
}

static void every_cast_gives_the_same_bits(BD_UNUSED void **state)
{
    uint64_t seed = 3;
    EACH_DTYPE (from, ND_ANY_TYPE)
        EACH_DTYPE (to, ND_ANY_TYPE) {
            nd_array *x = wild_view(&seed, from, ND_SHAPE(5, 40)), *out = wild_view(&seed, to, &x->shape);
            add_special_values(&seed, x);
            /* A GPU does not keep the sign of a NaN, which the comparison of 16-bit floats would see. */
            for (int64_t i = 0; ND_TYPE(to) & STORAGE_TYPES && i < nd_count(x); i++)
                if (ND_TYPE(from) & STORAGE_TYPES)
                    *(uint16_t *)address_of(x, i) &= 0xfbff;
                else if (isnan(get(x, i)))
                    put(x, i, INFINITY);
            ON_BOTH (0, "cast of %s", nd_dtype_name(from))
                OK(nd_cast(twin(x), twin(out), &ctx));
            release_kept();
        }
}

static void clip_and_where_agree(BD_UNUSED void **state)
{
    uint64_t seed = 4;
    EACH_DTYPE (dtype, ND_NUMBERS)
        for (int round = 0; round < 8; round++, release_kept()) {
            nd_shape shape = round % 2 ? random_shape(&seed, 0) : *ND_SHAPE(3, 64);
            nd_array *x = operand(&seed, dtype, shape), *condition = operand(&seed, ND_BOOL, shape);
            nd_array *low = any_view(&seed, dtype, round % 4 ? &shape : ND_SCALAR);
            nd_array *high = any_view(&seed, dtype, ND_SCALAR);
            nd_array *clipped = any_view(&seed, dtype, &shape), *chosen = any_view(&seed, dtype, &shape);
            /* `high` stays on the host, and so arrives as a number. */
            ON_BOTH (0, "round %d", round) {
                OK(nd_clip(twin(x), twin(low), high, twin(clipped), &ctx));
                OK(nd_where(twin(condition), twin(x), round % 4 ? twin(low) : high, twin(chosen), &ctx));
            }
        }
}

static void wide_moves_respect_every_offset_and_length(BD_UNUSED void **state)
{
    uint64_t seed = 5;
    for (int round = 0; round < 400; round++, release_kept()) {
        nd_dtype dtype = (nd_dtype)ONE_OF(&seed, ND_U8, ND_I16, ND_F32, ND_F32, ND_F64);
        int64_t length = ONE_OF(&seed, 2, 4, 6, 8, 16, 48), rows = random_int(&seed, 1, 3);
        nd_array *views[3];
        for (int i = 0; i < 3; i++) {
            nd_array *whole = blank(dtype, ND_SHAPE(rows, length + ONE_OF(&seed, 16, 16, 17, 18, 20)));
            OK(nd_copy(any_view(&seed, dtype, &whole->shape), whole, &ctx));
            views[i] = KEEP(nd_range, whole, 1, ONE_OF(&seed, 0, 0, 1, 2, 4, 16), length, 1);
        }
        ON_BOTH (0, "round %d", round) {
            OK(nd_binary(ND_MUL, twin(views[0]), twin(views[1]), twin(views[1]), &ctx));
            OK(nd_copy(twin(views[1]), twin(views[2]), &ctx));
        }
    }
}

/* Now and then empty, or long enough for its lines to be cut into parts. */
static nd_shape shape_to_reduce(uint64_t *seed, int round)
{
    nd_shape shape = random_shape(seed, 1);
    if (round % 8 == 0)
        shape = round % 16 ? *ND_SHAPE(3, 20000) : *ND_SHAPE(6000, 5);
    if (round % 8 == 1)
        shape.dims[random_int(seed, 0, shape.rank - 1)] = 0;
    return shape;
}

static nd_array *result_view(uint64_t *seed, nd_dtype dtype, const nd_array *x, nd_axes axes)
{
    nd_shape shape;
    OK(nd_reduced_shape(&x->shape, axes, random_int(seed, 0, 1), &shape, &err));
    return nd_shape_count(&shape) ? any_view(seed, dtype, &shape) : blank(dtype, &shape);
}

static nd_array *view_to_reduce(uint64_t *seed, nd_dtype dtype, const nd_shape *shape, int round)
{
    nd_array *x = nd_shape_count(shape) ? any_view(seed, dtype, shape) : blank(dtype, shape);
    for (int i = 0; round % 4 == 2 && ND_TYPE(dtype) & ND_FLOATS && i < 3; i++)
        put(x, random_int(seed, 0, nd_count(x) - 1),
            (double[]){NAN, INFINITY, -INFINITY}[random_int(seed, 0, 2)]);
    return x;
}

static void reductions_agree(BD_UNUSED void **state)
{
    uint64_t seed = 6;
    for (nd_reduce_op op = 0; op < ND_REDUCE_COUNT; op++)
        for (int round = 0; round < 40; round++, release_kept()) {
            nd_dtype dtype =
                (nd_dtype)ONE_OF(&seed, ND_F32, ND_F32, ND_F64, ND_I8, ND_I64, ND_U16, ND_U64, ND_BOOL);
            /* A rounded result that is then truncated may fall either way. */
            bool rounds = op >= ND_REDUCE_LOG_SUM_EXP && op <= ND_REDUCE_STD_POPULATION;
            if ((dtype == ND_BOOL && op < ND_REDUCE_MAX) || (rounds && dtype != ND_F64))
                dtype = ND_F32;
            nd_shape shape = op == ND_REDUCE_PROD ? *ND_SHAPE(3, 5, 4) : shape_to_reduce(&seed, round);
            nd_axes axes = (nd_axes)random_int(&seed, 0, (1 << shape.rank) - 1);
            nd_array *x = view_to_reduce(&seed, dtype, &shape, round),
                     *out = result_view(&seed, dtype, x, axes);
            ON_BOTH (dtype == ND_F32 ? 4e-6 : 1e-11, "reduction %d of %s on %#x", op,
                     nd_shape_text(&shape).text, axes)
                OK(nd_reduce(op, twin(x), axes, twin(out), &ctx));
        }
}

static void positions_of_extremes_agree_on_ties_and_nan(BD_UNUSED void **state)
{
    uint64_t seed = 7;
    for (int round = 0; round < 160; round++, release_kept()) {
        nd_arg_op op = (nd_arg_op)random_int(&seed, ND_ARGMAX, ND_ARGMIN_LAST);
        nd_dtype dtype = (nd_dtype)ONE_OF(&seed, ND_F32, ND_F32, ND_F64, ND_I32, ND_I64, ND_U64, ND_BOOL);
        nd_shape shape = round % 16 ? random_shape(&seed, 1) : shape_to_reduce(&seed, round / 2);
        nd_axes axes = (nd_axes)random_int(&seed, 0, (1 << shape.rank) - 1);
        nd_array *x = (round % 3 ? any_view : wild_view)(&seed, dtype, &shape);
        if (round % 2)
            add_special_values(&seed, x);
        nd_array *out = result_view(&seed, ND_I64, x, axes);
        ON_BOTH (0, "op %d of %s on %#x", op, nd_shape_text(&shape).text, axes)
            OK(nd_arg_reduce(op, twin(x), axes, twin(out), &ctx));
    }
}

static void reductions_of_pairs_agree(BD_UNUSED void **state)
{
    uint64_t seed = 8;
    for (int round = 0; round < 48; round++, release_kept()) {
        nd_dtype dtype = round % 3 ? ND_F32 : ND_F64;
        nd_shape shape = shape_to_reduce(&seed, round);
        nd_axes axes = (nd_axes)random_int(&seed, 0, (1 << shape.rank) - 1);
        nd_array *x = view_to_reduce(&seed, dtype, &shape, round),
                 *y = view_to_reduce(&seed, dtype, &shape, 0);
        nd_array *cosine = result_view(&seed, dtype, x, axes), *distance = result_view(&seed, dtype, x, axes);
        nd_array *dot = blank(dtype, ND_SCALAR);
        ON_BOTH (dtype == ND_F32 ? 1e-4 : 1e-11, "%s on %#x", nd_shape_text(&shape).text, axes) {
            OK(nd_reduce_pair(ND_COSINE, twin(x), twin(y), axes, twin(cosine), &ctx));
            OK(nd_reduce_pair(ND_MANHATTAN, twin(x), twin(y), axes, twin(distance), &ctx));
            OK(nd_dot(twin(x), twin(y), twin(dot), &ctx));
        }
    }
}

static void softmaxes_agree(BD_UNUSED void **state)
{
    uint64_t seed = 9;
    for (int round = 0; round < 120; round++, release_kept()) {
        nd_dtype dtype = round % 5 ? ND_F32 : ND_F64;
        nd_shape shape = round % 8 ? random_shape(&seed, 1) : *ND_SHAPE(3, 3000);
        int axis = (int)random_int(&seed, 0, shape.rank - 1);
        nd_array *x = view_to_reduce(&seed, dtype, &shape, round);
        nd_array *out = random_int(&seed, 0, 1) ? x : any_view(&seed, dtype, &shape);
        OK(nd_scalar(ND_SUB, x, (double)ONE_OF(&seed, 0, 1000), x, &ctx));
        ON_BOTH (tolerance_of(dtype), "round %d of %s along %d", round, nd_shape_text(&shape).text, axis)
            OK(nd_softmax_along((nd_softmax_op)(round % 3), twin(x), axis, twin(out), &ctx));
    }
}

static void running_sums_agree(BD_UNUSED void **state)
{
    uint64_t seed = 10;
    for (int round = 0; round < 80; round++, release_kept()) {
        nd_dtype dtype = (nd_dtype)ONE_OF(&seed, ND_F32, ND_F64, ND_I8, ND_I64);
        nd_shape shape = round % 5 ? random_shape(&seed, 1) : *ND_SHAPE(3, 3001);
        int axis = (int)random_int(&seed, 0, shape.rank - 1);
        nd_array *x = any_view(&seed, dtype, &shape),
                 *out = random_int(&seed, 0, 1) ? x : any_view(&seed, dtype, &shape);
        ON_BOTH (dtype == ND_F32 ? 2e-7 : 1e-11, "round %d of %s along %d", round, nd_shape_text(&shape).text,
                 axis)
            OK(nd_cumsum(twin(x), axis, round & 1, round & 2, twin(out), &ctx));
    }
}

/* Each run along the last axis points along `depth` axes of x from `axis` on, and may count from their ends.
 */
static nd_array *indices_into(uint64_t *seed, const nd_array *x, int axis, int64_t depth,
                              const nd_shape *shape)
{
    nd_array *indices = blank(random_int(seed, 0, 1) ? ND_I32 : ND_I64, shape);
    for (int64_t i = 0; i < nd_count(indices); i++) {
        int64_t extent = x->shape.dims[axis + i % depth];
        put(indices, i, (double)random_int(seed, -extent, extent - 1));
    }
    return indices;
}

static void gathers_agree(BD_UNUSED void **state)
{
    uint64_t seed = 11;
    for (int round = 0; round < 100; round++, release_kept()) {
        nd_dtype dtype = (nd_dtype)ONE_OF(&seed, ND_U8, ND_I16, ND_F32, ND_I64);
        int64_t a = random_int(&seed, 1, 3), b = random_int(&seed, 1, 9), c = random_int(&seed, 1, 4);
        int64_t d = ONE_OF(&seed, 1, 3, 4, 16), n = random_int(&seed, 1, 30);
        nd_array *x = MAKE(nd_dup, any_view(&seed, dtype, ND_SHAPE(a, b, c, d)), ND_C);
        nd_array *indices[] = {indices_into(&seed, x, 1, 1, ND_SHAPE(2, n)),
                               indices_into(&seed, x, 1, 1, ND_SHAPE(a, n, (c + 1) / 2, d)),
                               indices_into(&seed, x, 1, 2, ND_SHAPE(a, n, 2))};
        nd_array *outs[] = {blank(dtype, ND_SHAPE(a, 2, n, c, d)), blank(dtype, &indices[1]->shape),
                            blank(dtype, ND_SHAPE(a, n, d))};
        ON_BOTH (0, "round %d", round) {
            OK(nd_take(twin(x), 1, twin(indices[0]), twin(outs[0]), &ctx));
            OK(nd_take_along(twin(x), 1, twin(indices[1]), twin(outs[1]), &ctx));
            OK(nd_take_at(twin(x), 1, twin(indices[2]), twin(outs[2]), &ctx));
        }
    }
}

static void a_bad_index_is_named_as_on_the_cpu(BD_UNUSED void **state)
{
    nd_array *x = counting(ND_C, ND_SHAPE(2, 3), 0), *out = blank(ND_F32, ND_SHAPE(2));
    const double bad[] = {3, -4, 0x1p40, -0x1p63};
    for (size_t i = 0; i < BD_COUNT(bad); i++) {
        nd_array *indices = reshaped(VECTOR_OF(ND_I64, 1, -3, 0, bad[i]), ND_SHAPE(2, 2));
        bd_error errors[2], *next = errors;
        ON_BOTH (0, "index %g", bad[i]) {
            assert_int_equal(
                nd_take_at(twin(x), 0, twin(indices), twin(out), &(nd_context){next++, ctx.stream}),
                BD_INVALID);
            OK(nd_fill(twin(out), 0, &ctx));
        }
        assert_string_equal(errors[1].message, errors[0].message);
    }
}

static void products_of_views_agree(BD_UNUSED void **state)
{
    uint64_t seed = 12;
    for (int round = 0; round < 300; round++, release_kept()) {
        nd_dtype dtype = round % 3 ? ND_F32 : ND_F64;
        int64_t m = ONE_OF(&seed, 1, 2, 17), n = ONE_OF(&seed, 1, 3, 20), k = ONE_OF(&seed, 0, 1, 4, 33);
        int64_t p = ONE_OF(&seed, 1, 2), q = ONE_OF(&seed, 1, 3);
        nd_array *a = view_to_reduce(&seed, dtype, ND_SHAPE(p, ONE_OF(&seed, 1, q), m, k), 0);
        nd_array *b = view_to_reduce(&seed, dtype, ND_SHAPE(ONE_OF(&seed, 1, p), q, k, n), 0);
        nd_array *left = view_to_reduce(&seed, dtype, round & 1 ? ND_SHAPE(k, m) : ND_SHAPE(m, k), 0);
        nd_array *right = view_to_reduce(&seed, dtype, round & 2 ? ND_SHAPE(n, k) : ND_SHAPE(k, n), 0);
        nd_array *stack = any_view(&seed, dtype, ND_SHAPE(p, q, m, n)),
                 *out = any_view(&seed, dtype, ND_SHAPE(m, n));
        double beta = round & 4 ? -0.5 : 0;
        put(out, 0, beta == 0 ? NAN : 1);
        ON_BOTH (50 * tolerance_of(dtype), "round %d", round) {
            OK(nd_matmul(twin(a), twin(b), twin(stack), &ctx));
            OK(nd_gemm(twin(left), twin(right), round & 1, round & 2, 1.5, beta, twin(out), &ctx));
        }
    }
}

static void a_batch_of_products_may_be_longer_than_a_grid(BD_UNUSED void **state)
{
    uint64_t seed = 13;
    nd_array *a = random_dense(&seed, ND_SHAPE(66000, 2, 2)), *b = random_dense(&seed, &a->shape);
    nd_array *out = blank(ND_F32, &a->shape);
    ON_BOTH (1e-6, "66000 products")
        OK(nd_matmul(twin(a), twin(b), twin(out), &ctx));
}

static void members_of_unlike_shapes_share_their_ops(BD_UNUSED void **state)
{
    enum {
        MEMBERS = 19
    };
    uint64_t seed = 14;
    nd_array *x[MEMBERS], *y[MEMBERS], *sums[MEMBERS], *positions[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) {
        nd_shape shape = i % 6 ? random_shape(&seed, 1) : *ND_SHAPE(2000 + i, 4);
        x[i] = any_view(&seed, ND_F32, &shape);
        y[i] = any_view(&seed, ND_F32, &shape);
        sums[i] = result_view(&seed, ND_F32, x[i], ND_AXIS(0));
        positions[i] = result_view(&seed, ND_I64, x[i], ND_AXIS(0));
    }
    for (int members = 2; members <= MEMBERS; members += MEMBERS - 2)
        ON_BOTH (1e-5, "%d members", members)
            for (int i = 0; i < members; i++) {
                int member = members == 2 ? 6 * i : i;
                next_member();
                OK(nd_arg_reduce(ND_ARGMAX, twin(x[member]), ND_AXIS(0), twin(positions[member]), &ctx));
                OK(nd_binary(ND_ADD, twin(x[member]), twin(y[member]), twin(y[member]), &ctx));
                OK(nd_reduce(ND_REDUCE_MEAN, twin(y[member]), ND_AXIS(0), twin(sums[member]), &ctx));
                OK(nd_softmax_along(ND_SOFTMAX, twin(y[member]), -1, twin(y[member]), &ctx));
                OK(nd_cumsum(twin(y[member]), 0, false, false, twin(x[member]), &ctx));
            }
}

static void products_of_unlike_shapes_agree(BD_UNUSED void **state)
{
    enum {
        MEMBERS = 5
    };
    uint64_t seed = 15;
    for (int round = 0; round < 16; round++, release_kept()) {
        nd_dtype dtype = round % 4 ? ND_F32 : ND_F64;
        nd_array *a[MEMBERS], *b[MEMBERS], *stack[MEMBERS], *c[MEMBERS], *square[MEMBERS];
        for (int i = 0; i < MEMBERS; i++) {
            int64_t m = ONE_OF(&seed, 1, 17, 70), n = ONE_OF(&seed, 1, 64, 65),
                    k = ONE_OF(&seed, 0, 1, 16, 35);
            int64_t p = ONE_OF(&seed, 1, 2), q = ONE_OF(&seed, 1, 3);
            a[i] = view_to_reduce(&seed, dtype, ND_SHAPE(p, ONE_OF(&seed, 1, q), m, k), 0);
            b[i] = view_to_reduce(&seed, dtype, ND_SHAPE(ONE_OF(&seed, 1, p), q, k, n), 0);
            stack[i] = blank(dtype, ND_SHAPE(p, q, m, n));
            c[i] = view_to_reduce(&seed, dtype, ND_SHAPE(k, m), 0);
            square[i] = any_view(&seed, dtype, ND_SHAPE(m, m));
            put(square[i], 0, round % 3 ? 1 : NAN);
        }
        double beta = round % 3 ? -0.5 : 0;
        ON_BOTH (50 * tolerance_of(dtype), "round %d", round)
            for (int i = 0; i < MEMBERS; i++) {
                next_member();
                OK(nd_matmul(twin(a[i]), twin(b[i]), twin(stack[i]), &ctx));
                OK(nd_gemm(twin(c[i]), twin(c[i]), true, false, 1.5, beta, twin(square[i]), &ctx));
            }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TWIN_TEST(every_unary_function_agrees),
        TWIN_TEST(every_binary_function_agrees),
        TWIN_TEST(every_cast_gives_the_same_bits),
        TWIN_TEST(clip_and_where_agree),
        TWIN_TEST(wide_moves_respect_every_offset_and_length),
        TWIN_TEST(reductions_agree),
        TWIN_TEST(positions_of_extremes_agree_on_ties_and_nan),
        TWIN_TEST(reductions_of_pairs_agree),
        TWIN_TEST(softmaxes_agree),
        TWIN_TEST(running_sums_agree),
        TWIN_TEST(gathers_agree),
        TWIN_TEST(a_bad_index_is_named_as_on_the_cpu),
        TWIN_TEST(products_of_views_agree),
        TWIN_TEST(a_batch_of_products_may_be_longer_than_a_grid),
        TWIN_TEST(members_of_unlike_shapes_share_their_ops),
        TWIN_TEST(products_of_unlike_shapes_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
