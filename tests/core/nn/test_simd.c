#include <float.h>

#include "functions.h"
#include "support.h"

static double sigmoid(double x)
{
    return activated((nd_activation){ND_ACT_SIGMOID}, x);
}

static double gelu(double x)
{
    return x == -INFINITY ? 0 : activated((nd_activation){ND_ACT_GELU}, x);
}

static double swish(double x)
{
    return x == -INFINITY ? 0 : activated((nd_activation){ND_ACT_SWISH, 1}, x);
}

static double gelu_tanh(double x)
{
    return x == -INFINITY ? 0 : activated((nd_activation){ND_ACT_GELU_TANH}, x);
}

/* Allows `ulps` units in the last place, or an error of `least` if that is more. */
static void check_function(lane_fn *fn, double (*reference)(double), double ulps, double least)
{
    const float edges[] = {0,         -0.0F,    1,         -1,          0.5F,         -2.5F,   88.72283F,
                           88.72284F, -87.3F,   -104,      0x1p23F + 1, FLT_TRUE_MIN, FLT_MIN, FLT_MAX,
                           -FLT_MAX,  INFINITY, -INFINITY, NAN,         -NAN};
    for (int i = 0; i < 30000; i++) {
        float x = random_float(&seed, -1, 1) * (i % 3 ? 5.0F : 100.0F);
        uint32_t bits = (uint32_t)random_bits(&seed);
        if (i % 4 == 0)
            memcpy(&x, &bits, sizeof x);
        if (i < (int)BD_COUNT(edges))
            x = edges[i];
        float want = (float)reference(x);
        double ulp = isfinite(want) && want != 0 ? ldexp(FLT_EPSILON, ilogbf(want)) : 0;
        float got = fn(x, i);
        if (!is_close(got, want, fmax(ulps * ulp, least)))
            fail_msg("%.9g gives %.9g, expected %.9g", x, got, want);
    }
}

static void exp_and_log_are_within_two_ulps(BD_UNUSED void **state)
{
    check_function(functions()->exp, exp, 2, 1.001 * FLT_MIN);
    check_function(functions()->log, log, 2, 0);
    assert_true(functions()->exp(-INFINITY, 0) == 0 && functions()->exp(0, 0) == 1);
}

static void tanh_sigmoid_and_erf_are_within_three_ulps(BD_UNUSED void **state)
{
    check_function(functions()->tanh, tanh, 3, FLT_TRUE_MIN);
    check_function(functions()->sigmoid, sigmoid, 3, 1.001 * FLT_MIN);
    check_function(functions()->erf, erf, 3, FLT_TRUE_MIN);
}

static void both_gelus_are_within_three_ulps_or_nearly_zero(BD_UNUSED void **state)
{
    check_function(functions()->gelu, gelu, 3, 2e-7);
    check_function(functions()->gelu_tanh, gelu_tanh, 3, 2e-7);
    check_function(functions()->swish, swish, 3, 2e-7);
}

static void rounding_is_exact(BD_UNUSED void **state)
{
    check_function(functions()->round, nearbyint, 0, 0);
    check_function(functions()->floor, floor, 0, 0);
    check_function(functions()->ceil, ceil, 0, 0);
}

static void a_cap_picks_the_best_isa_that_it_allows(BD_UNUSED void **state)
{
    nd_isa isa = nd_isa_current();

    assert_ok(nd_isa_cap("Baseline", &err), err);
    assert_int_equal(nd_isa_current(), ND_ISA_BASELINE);
    assert_ok(nd_isa_cap("auto", &err), err);
    assert_true(nd_isa_current() >= isa && nd_isa_available(nd_isa_current()));
    assert_ok(nd_isa_cap(nd_isa_name(isa), &err), err);
    assert_fails(nd_isa_cap("mmx", &err), err, BD_INVALID, "\"mmx\" is not one of");
    assert_int_equal(nd_isa_current(), isa);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_and_log_are_within_two_ulps),
        cmocka_unit_test(tanh_sigmoid_and_erf_are_within_three_ulps),
        cmocka_unit_test(both_gelus_are_within_three_ulps_or_nearly_zero),
        cmocka_unit_test(rounding_is_exact),
        cmocka_unit_test(a_cap_picks_the_best_isa_that_it_allows),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
