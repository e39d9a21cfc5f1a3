/* Float32's vector functions and casts, against the C library's in double and against casts from doubles. */
#include "core/fixture.h"

#include <float.h>

enum {
    COUNT = 40000
};

static const float edges[] = {0,
                              -0.0F,
                              1,
                              -1,
                              0.5F,
                              -0.5F,
                              2,
                              -2,
                              3,
                              -3,
                              0x1.000002p0F,
                              0x1.fffffep-1F,
                              80,
                              88.72283F,
                              88.72284F,
                              89.41598F,
                              89.416F,
                              -87.3F,
                              -104,
                              8192,
                              8193,
                              65504,
                              65520,
                              0x1p-25F,
                              0x1.8p-24F,
                              0x1p23F + 1,
                              0x1p31F,
                              -0x1p31F,
                              0x1p63F,
                              -0x1p63F,
                              FLT_TRUE_MIN,
                              FLT_MIN,
                              FLT_MAX,
                              -FLT_MAX,
                              INFINITY,
                              -INFINITY,
                              NAN,
                              (float)M_PI_2,
                              (float)M_PI};

/* Any bits, and numbers of the sizes where functions change their method. */
static nd_array *samples(uint64_t seed)
{
    nd_array *x = blank(ND_F32, ND_SHAPE(COUNT));
    float *values = x->data;
    for (int i = 0; i < COUNT; i++) {
        uint32_t bits = (uint32_t)random_bits(&seed);
        values[i] = random_float(&seed, -1, 1) * (float[]){1, 2, 10, 100, 10000}[i % 5];
        if (i % 4 == 0)
            memcpy(&values[i], &bits, sizeof bits);
    }
    memcpy(values, edges, sizeof edges);
    return x;
}

static bool is_within(float got, double exact, double ulps, double least)
{
    float want = (float)exact;
    if (!isfinite(want))
        return isnan(want) ? isnan(got) : got == want;
    if (exact == 0 && least == 0)
        return got == 0 && !signbit(got) == !signbit(want);
    return fabs(got - exact) <= fmax(ulps * ldexp(FLT_EPSILON, ilogbf(fmaxf(fabsf(want), FLT_MIN))), least);
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double mish(double x)
{
    return x * tanh(softplus(x));
}

static void functions_are_within_a_few_ulps_over_the_whole_range(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    static const struct {
        nd_unary_op op;
        double (*exact)(double), ulps, least;
    } functions[] = {
        {ND_EXPM1, expm1, 3},
        {ND_LOG1P, log1p, 3},
        {ND_SIN, sin, 3},
        {ND_COS, cos, 3},
        {ND_TAN, tan, 5},
        {ND_ASIN, asin, 3},
        {ND_ACOS, acos, 3},
        {ND_ATAN, atan, 3},
        {ND_SINH, sinh, 3},
        {ND_COSH, cosh, 3},
        {ND_ASINH, asinh, 3},
        {ND_ACOSH, acosh, 3},
        {ND_ATANH, atanh, 3},
        {ND_SOFTPLUS, softplus, 3, 1.001 * FLT_MIN},
        {ND_MISH, mish, 5, 100 * FLT_MIN},
    };
    nd_array *x = samples(1), *out = blank(ND_F32, &x->shape);
    for (int isa = 0; next_isa(&isa);)
        for (size_t f = 0; f < BD_COUNT(functions); f++) {
            OK(nd_unary(functions[f].op, x, out, &ctx));
            for (int i = 0; i < COUNT; i++) {
                float given = ((float *)x->data)[i], got = ((float *)out->data)[i];
                double exact = functions[f].exact(given);
                if (!is_within(got, exact, functions[f].ulps, functions[f].least))
                    fail_msg("function %zu of %.9g gives %.9g, expected %.9g", f, given, got, exact);
            }
        }
}

static void powers_are_within_an_ulp_and_exact_where_they_can_be(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    uint64_t seed = 2;
    nd_array *x = samples(3), *y = samples(4), *out = blank(ND_F32, &x->shape);
    float *bases = x->data, *exponents = y->data, *got = out->data;
    for (size_t i = 0, count = BD_COUNT(edges); i < COUNT; i++) {
        if (i < count * count) {
            bases[i] = edges[i / count];
            exponents[i] = edges[i % count];
        } else if (i % 7 < 4) {
            bases[i] = i % 7 < 2 ? (float)random_int(&seed, -12, 12) : fabsf(bases[i]);
            exponents[i] = i % 7 < 2 ? (float)random_int(&seed, -9, 9) : random_float(&seed, -9, 9);
        }
    }
    for (int isa = 0; next_isa(&isa);) {
        OK(nd_binary(ND_POW, x, y, out, &ctx));
        for (int i = 0; i < COUNT; i++) {
            double exact = pow((double)bases[i], (double)exponents[i]);
            if (!is_within(got[i], exact, exponents[i] == 3 ? 1.5 : (float)exact == exact ? 0 : 0.6, 0))
                fail_msg("%.9g to the %.9g gives %.9g, expected %.9g", bases[i], exponents[i], got[i], exact);
        }
    }
}

static void remainders_are_exact(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    nd_array *x = samples(6), *y = samples(7), *out = blank(ND_F32, &x->shape);
    float *dividends = x->data, *divisors = y->data, *got = out->data;
    for (size_t i = 0, count = BD_COUNT(edges); i < COUNT; i++) {
        if (i < count * count) {
            dividends[i] = edges[i / count];
            divisors[i] = edges[i % count];
        } else if (i % 3 == 0) { /* next to a multiple */
            dividends[i] = divisors[i] * (float)(i * i);
        }
    }
    OK(nd_binary(ND_FMOD, x, y, out, &ctx));
    for (int i = 0; i < COUNT; i++)
        if (!is_within(got[i], fmodf(dividends[i], divisors[i]), 0, 0))
            fail_msg("%.9g over %.9g leaves %.9g", dividends[i], divisors[i], got[i]);
}

static nd_array *cast(const nd_array *x, nd_dtype dtype)
{
    nd_array *out = blank(dtype, &x->shape);
    OK(nd_cast(x, out, &ctx));
    return out;
}

static void check_same_numbers(const nd_array *a, const nd_array *b)
{
    const double *left = cast(a, ND_F64)->data, *right = cast(b, ND_F64)->data;
    for (int64_t i = 0; i < nd_count(a); i++)
        if (isnan(left[i]) ? !isnan(right[i])
                           : left[i] != right[i] || !signbit(left[i]) != !signbit(right[i]))
            fail_msg("%s at %d: %.17g, expected %.17g", nd_dtype_name(a->dtype), (int)i, left[i], right[i]);
}

static void floats_are_cast_as_doubles_are(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    for (int isa = 0; next_isa(&isa);)
        for (nd_dtype dtype = ND_BOOL; dtype < ND_F32; dtype++, release_kept()) {
            nd_array *x = samples(5);
            uint32_t *bits = x->data;
            for (int i = 1000; i < COUNT; i += 3) /* ties of either 16-bit type */
                bits[i] &= i % 2 ? 0xfffff000 : 0xffff8000;
            for (int i = 1000; i < 9000; i++) /* whole vectors that fit an integer */
                ((float *)x->data)[i] = (float)(i - 5000) * 17.3F;
            nd_array *narrow = cast(x, dtype);
            check_same_numbers(narrow, cast(cast(x, ND_F64), dtype));
            check_same_numbers(cast(narrow, ND_F32), cast(cast(narrow, ND_F64), ND_F32));
        }
}

static void every_half_widens_exactly(BD_UNUSED void **state)
{
    ONLY_ON_CPU();
    for (int isa = 0; next_isa(&isa);)
        for (nd_dtype dtype = ND_F16; dtype <= ND_BF16; dtype++, release_kept()) {
            nd_array *all = blank(dtype, ND_SHAPE(1 << 16));
            for (int i = 0; i < 1 << 16; i++)
                ((uint16_t *)all->data)[i] = (uint16_t)i;
            check_same_numbers(cast(all, ND_F32), all);
            check_same_numbers(cast(cast(all, ND_F32), dtype), all);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(functions_are_within_a_few_ulps_over_the_whole_range),
        TEST(powers_are_within_an_ulp_and_exact_where_they_can_be),
        TEST(remainders_are_exact),
        TEST(floats_are_cast_as_doubles_are),
        TEST(every_half_widens_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
