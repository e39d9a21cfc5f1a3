/* Random formulas against their ops run apart, and blocks against single elements. */
#include "core/fixture.h"

#include "core/ops/formula.h"
#include "core/threads/workers.h"

typedef struct example {
    nd_formula formula;
    nd_array in[ND_FORMULA_INPUTS];
    const nd_array *values[ND_RESULT_OF(ND_FORMULA_TERMS)]; /* from the ops run apart */
} example;

/* Extents around those where the loop changes its method. */
static nd_shape awkward_shape(uint64_t *seed)
{
    static const int64_t extents[] = {1, 2, 3, 5, 8, 31, 32, 33, 100, 513, 1023, 1024, 1100, 4097, 33000};
    nd_shape shape = {(int)random_int(seed, 0, 4)};
    do
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = extents[random_int(seed, 0, BD_COUNT(extents) - 1)];
    while (nd_shape_count(&shape) > 70000);
    return shape;
}

static nd_array *random_input(uint64_t *seed, const nd_shape *shape, bool is_whole)
{
    nd_shape part = {is_whole ? shape->rank : (int)random_int(seed, 0, shape->rank)};
    for (int axis = 0; axis < part.rank; axis++)
        part.dims[axis] =
            is_whole || random_int(seed, 0, 1) ? shape->dims[shape->rank - part.rank + axis] : 1;
    nd_array *x = blank(ND_F32, &part);
    for (int64_t i = 0, count = nd_count(x); i < count; i++)
        ((float *)x->data)[i] = random_float(seed, -9, 9);
    return x;
}

/* A value of that type, most often a recent one; -1 if there is none. */
static int choose(uint64_t *seed, const example *e, nd_dtype dtype)
{
    int found = -1;
    for (int value = 0; value < ND_RESULT_OF(e->formula.count); value++)
        if (e->values[value]->dtype == dtype && (found < 0 || random_int(seed, 0, 2) == 0))
            found = value;
    return found;
}

static nd_term random_term(uint64_t *seed, const example *e)
{
    static const nd_dtype types[] = {ND_F32, ND_F32, ND_F64, ND_I64, ND_I8, ND_BOOL};
    static const nd_binary_op ops[] = {ND_ADD, ND_SUB, ND_MUL, ND_MAX, ND_LESS};
    int x = ND_RESULT_OF(e->formula.count) - 1;
    x = random_int(seed, 0, 3) ? x : (int)random_int(seed, 0, x);
    nd_dtype dtype = e->values[x]->dtype;
    int y = choose(seed, e, dtype), condition = choose(seed, e, ND_BOOL);
    nd_binary_op op = ops[random_int(seed, 0, BD_COUNT(ops) - 1)];
    int64_t kind = dtype == ND_BOOL ? 0 : random_int(seed, 0, 7);
    if (kind == 0)
        return (nd_term){ND_TERM_CAST, types[random_int(seed, 0, BD_COUNT(types) - 1)], {x}};
    if (kind == 1)
        return (nd_term){ND_TERM_UNARY, dtype, {x}, ND_TYPE(dtype) & ND_FLOATS ? ND_ELU : ND_NEG, 0.5F};
    if (kind == 2)
        return (nd_term){ND_TERM_CLIP, dtype, {x, y, choose(seed, e, dtype)}};
    if (kind == 3 && condition >= 0)
        return (nd_term){ND_TERM_WHERE, dtype, {condition, x, y}};
    return (nd_term){ND_TERM_BINARY, op == ND_LESS ? ND_BOOL : dtype, {y, x}, (int)op};
}

/* On operands that are spelt out, so that no broadcast is shared with what is tested. */
static nd_array *run_apart(const example *e, const nd_term *term)
{
    nd_shape shape = {0};
    const nd_array *in[3] = {0};
    for (int i = 0; i < nd_term_arity(term); i++)
        OK(nd_shape_broadcast(&shape, &e->values[term->in[i]]->shape, &shape, &err));
    for (int i = 0; i < nd_term_arity(term); i++)
        in[i] = MAKE(nd_dup, KEEP(nd_broadcast, e->values[term->in[i]], &shape), ND_C);
    nd_array *out = blank(term->dtype, &shape);
    OK(term->kind == ND_TERM_CAST     ? nd_cast(in[0], out, &ctx)
       : term->kind == ND_TERM_UNARY  ? nd_unary_with((nd_unary_op)term->op, term->alpha, 0, in[0], out, &ctx)
       : term->kind == ND_TERM_BINARY ? nd_binary((nd_binary_op)term->op, in[0], in[1], out, &ctx)
       : term->kind == ND_TERM_CLIP   ? nd_clip(in[0], in[1], in[2], out, &ctx)
                                      : nd_where(in[0], in[1], in[2], out, &ctx));
    return out;
}

static void a_formula_gives_the_bits_of_its_ops_run_apart(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    uint64_t seed = 1;
    OK(nd_workers_start(2, &err));
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 200; round++, release_kept()) {
            nd_shape shape = awkward_shape(&seed);
            example e = {0};
            for (int i = 0; i < ND_FORMULA_INPUTS; i++) {
                e.in[i] = *random_input(&seed, &shape, i == ND_FORMULA_INPUTS - 1);
                e.values[i] = &e.in[i];
            }
            const nd_array *expected = NULL;
            for (int terms = 1 + round % ND_FORMULA_TERMS; terms > 0; terms--) {
                nd_term term = random_term(&seed, &e);
                expected = run_apart(&e, &term);
                e.values[nd_formula_add(&e.formula, term)] = expected;
            }
            const nd_array *whole = &e.in[ND_FORMULA_INPUTS - 1];
            bool is_in_place =
                expected->dtype == ND_F32 && nd_shape_equal(&expected->shape, &shape) && round % 3;
            const nd_array *out = is_in_place ? whole : blank(expected->dtype, &expected->shape);

            OK(nd_evaluate(&e.formula, e.in, out, &ctx));

            assert_memory_equal(out->data, expected->data, nd_array_bytes(out));
        }
    nd_workers_stop();
}

static void rows_of_any_length_and_alignment_broadcast_rightly(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    uint64_t seed = 2;
    for (int isa = 0; next_isa(&isa);)
        for (int round = 0; round < 100; round++, release_kept()) {
            nd_shape shape = awkward_shape(&seed);
            nd_array *x = random_input(&seed, &shape, round % 2), *y = random_input(&seed, &shape, false);
            nd_array *room = blank(ND_F32, ND_SHAPE(nd_shape_count(&shape) + 16));
            nd_array out = nd_borrow((float *)room->data + round % 16, ND_F32, &shape);
            nd_array *target = round % 3 ? &out : random_view(&seed, ND_F32, &shape, 0, 1, NULL);
            double *expected = read_as(x, &shape), *ys = read_as(y, &shape);
            for (int64_t i = 0, count = nd_count(target); i < count; i++)
                expected[i] = (float)expected[i] - (float)ys[i];

            OK(nd_binary(ND_SUB, x, y, target, &ctx));

            check_values(target, expected, (size_t)nd_count(target), 0, HERE);
        }
}

static void only_terms_smaller_than_the_result_take_scratch(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    nd_formula formula = {0};
    int root = nd_formula_add(&formula, (nd_term){ND_TERM_UNARY, ND_F32, {1}, ND_SQRT});
    int ratio = nd_formula_add(&formula, (nd_term){ND_TERM_BINARY, ND_F32, {0, root}, ND_DIV});
    int one = nd_formula_add(&formula, (nd_term){ND_TERM_NUMBER, ND_F32, .alpha = 1});
    nd_formula_add(&formula, (nd_term){ND_TERM_BINARY, ND_F32, {ratio, one}, ND_ADD});
    nd_array in[] = {*counting(ND_C, ND_SHAPE(2, 2), 0), *VECTOR(4, 16)}, *out = blank(ND_F32, &in[0].shape);

    OK(nd_evaluate(&formula, in, out, &ctx));

    assert_values(out, 1, 1.25, 2, 1.75);
    assert_true(nd_formula_scratch(&formula, in, out) == 2 * sizeof(float));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_formula_gives_the_bits_of_its_ops_run_apart),
        TEST(rows_of_any_length_and_alignment_broadcast_rightly),
        TEST(only_terms_smaller_than_the_result_take_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
