/* The percentiles of `batchd bench`, against a sorted list. */
#include "support/check.h"

#include "base/util.h"
#include "cli/bench/latency.h"

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static void a_percentile_is_never_low_and_at_most_a_256th_high(BD_UNUSED void **state)
{
    static bd_latencies latencies;
    uint64_t seed = 1, values[1024] = {0, UINT64_MAX};
    for (size_t i = 2; i < BD_COUNT(values); i++)
        values[i] = random_bits(&seed) >> (i % 64);
    for (size_t i = 0; i < BD_COUNT(values); i++)
        bd_latencies_add(&latencies, values[i]);
    qsort(values, BD_COUNT(values), sizeof *values, compare);

    for (size_t i = 0; i < BD_COUNT(values); i++) {
        uint64_t found = bd_latencies_percentile(&latencies, (double)(i + 1) / 1024);
        assert_true(found >= values[i] && found - values[i] <= values[i] / 256);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_percentile_is_never_low_and_at_most_a_256th_high)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
