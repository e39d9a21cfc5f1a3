#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json/reader.h"
#include "base/util.h"
#include "support/check.h"

/* The reader has one way for the start of a list, and another once a few numbers were small. */
static const char *const leads[] = {"", "1.5, 1.5, 1.5, 1.5, 1.5, 1.5, 1.5, 1.5, 1.5,"};
enum {
    LEAD_COUNT = 9
};

static bd_json reader_of(char *text, size_t size)
{
    return (bd_json){.at = text, .end = text + size};
}

static void assert_same(const char *number, double got, double want)
{
    if (got != want || signbit(got) != signbit(want))
        fail_msg("%s reads as %a, expected %a", number, got, want);
}

/* Returns whether the fast reader took it. */
static bool assert_reads_as_strtof_does(const char *number)
{
    char text[512];
    float want = strtof(number, NULL), got[LEAD_COUNT + 1];
    bool is_fast = false;
    for (size_t lead = 0; lead < BD_COUNT(leads); lead++) {
        bd_json json =
            reader_of(text, (size_t)snprintf(text, sizeof text, "%s%s,%64s", leads[lead], number, "0"));
        size_t place = lead * LEAD_COUNT;
        is_fast = bd_json_f32_run(&json, got, place + 1) > place;
        if (!is_fast && !bd_json_f32(&json, &got[place]))
            got[place] = copysignf(INFINITY, want);
        else
            assert_int_equal(bd_json_peek(&json), is_fast ? '0' : ',');
        assert_same(number, got[place], want);
    }
    double wide;
    bd_json json = reader_of(text, (size_t)snprintf(text, sizeof text, "%s", number));
    assert_true(bd_json_f64(&json, &wide) && json.at == json.end);
    assert_same(number, wide, strtod(number, NULL));
    return is_fast;
}

static void floats_round_to_the_nearest_even_beside_a_tie(BD_UNUSED void **state)
{
    static const char *const formats[] = {"%.*f", "%.*g", "%.*e", "%.*E"};
    uint64_t seed = 2;
    int fast_count = 0;
    for (int round = 0; round < 60000; round++) {
        int scale = (int)(round % 5 ? random_int(&seed, -20, 32) : random_int(&seed, -150, 126));
        float low = ldexpf(random_float(&seed, -2, 2), scale);
        double step = (double)nextafterf(low, INFINITY) - low;
        /* On a tie, or off it by anything from a float's step to a double's. */
        double off = round % 2 ? ldexp(random_float(&seed, -1, 1), -(int)random_int(&seed, 0, 30)) : 0;
        char number[128];
        snprintf(number, sizeof number, formats[random_int(&seed, 0, 3)], (int)random_int(&seed, 0, 40),
                 low + step * (0.5 + off));
        fast_count += assert_reads_as_strtof_does(number);
    }
    assert_in_range(fast_count, 10000, 50000);
}

static void floats_as_python_prints_them_take_the_fast_way(BD_UNUSED void **state)
{
    uint64_t seed = 3;
    for (int round = 0; round < 10000; round++) {
        char number[64];
        float value = ldexpf(random_float(&seed, 1, 2), (int)random_int(&seed, -100, 28));
        snprintf(number, sizeof number, "%.17g", round % 2 ? value : -value);
        if (!assert_reads_as_strtof_does(number))
            fail_msg("%s took the slow way", number);
    }
}

static void the_ends_of_the_range_read_as_strtof_does(BD_UNUSED void **state)
{
    static const char *const numbers[] = {
        "-0.0",
        "-0",
        "0e5",
        "1e005",
        "1e-45",
        "7e-46",
        "1e-60",
        "1.1754943e-38",
        "3.4028235e38",
        "3.4028236e38",
        "-1e39",
        "16777217",
        "999999999.5",
        "1234567890",
        "0.00000000000000000001",
        "0.00000000000000019e16",
        "1.00000005960464477539062500000000000000000001",
    };
    for (size_t i = 0; i < BD_COUNT(numbers); i++)
        assert_reads_as_strtof_does(numbers[i]);
}

/* A short random text is a number for every reader or for none. */
static void only_json_numbers_are_read(BD_UNUSED void **state)
{
    static const char alphabet[] = "001195--..eE+/:x\v\xb5";
    uint64_t seed = 4;
    int number_count = 0;
    for (int round = 0; round < 100000; round++) {
        char word[8] = "", text[256];
        for (int64_t i = random_int(&seed, 0, 6); i-- > 0;)
            word[i] = alphabet[random_int(&seed, 0, sizeof alphabet - 2)];
        size_t lead = (size_t)round % 2, place = lead * LEAD_COUNT;
        bd_json list =
            reader_of(text, (size_t)snprintf(text, sizeof text, "%s%s,%64s", leads[lead], word, "0"));
        bd_json exact = list;
        exact.at += strlen(leads[lead]);
        bd_json single = exact, wide = exact;
        float values[LEAD_COUNT + 1];
        bool is_number = bd_json_skip_number(&exact) && *exact.at == ',';

        bool is_fast = bd_json_f32_run(&list, values, place + 1) > place;

        assert_true(is_fast ? is_number : list.at == single.at);
        assert_int_equal(bd_json_f32(&single, values) && *single.at == ',',
                         is_number && isfinite(strtof(word, NULL)));
        assert_int_equal(bd_json_f64(&wide, &(double){0}) && *wide.at == ',',
                         is_number && isfinite(strtod(word, NULL)));
        number_count += is_number;
    }
    assert_true(number_count > 5000);
}

/* Mostly of the form that is read several at a time, and often beside a tie. */
static size_t write_list(uint64_t *seed, char *text, size_t count)
{
    static const char *const commas[] = {", ", ",", ",\n", " , "};
    int64_t rarity = random_int(seed, 20, 400), most_places = random_int(seed, 1, 36);
    size_t size = 0, comma = (size_t)random_int(seed, 0, 1);
    for (size_t i = 0; i < count; i++) {
        int scale = (int)(random_int(seed, 0, rarity) ? random_int(seed, -6, 2) : random_int(seed, -60, 9));
        float low = ldexpf(random_float(seed, -2, 2), scale);
        double value = random_int(seed, 0, rarity) ? low : ((double)low + nextafterf(low, INFINITY)) / 2;
        size += (size_t)sprintf(text + size, random_int(seed, 0, rarity) ? "%.*f%s" : "%.*g%s",
                                (int)random_int(seed, 1, most_places), value,
                                commas[random_int(seed, 0, rarity) ? comma : (size_t)random_int(seed, 0, 3)]);
    }
    return size;
}

static void a_long_list_is_read_as_strtof_does_up_to_its_first_fault(BD_UNUSED void **state)
{
    enum {
        COUNT = 200
    };
    static const char faults[] = "01-.,e x/:\xb5";
    static char whole[COUNT * 64];
    uint64_t seed = 5;
    size_t fast_count = 0;
    for (int round = 0; round < 3000; round++) {
        size_t size = write_list(&seed, whole, COUNT), most = (size_t)random_int(&seed, COUNT / 2, COUNT);
        whole[random_int(&seed, 0, (int64_t)size - 1)] = faults[random_int(&seed, 0, sizeof faults - 2)];
        BD_AUTO_FREE char *text = memcpy(malloc(size), whole, size);
        BD_AUTO_FREE float *values = malloc(most * sizeof *values);
        bd_json fast = reader_of(text, size), exact = fast;
        for (size_t count = 0; count < most; count++) {
            size_t end = count + bd_json_f32_run(&fast, values + count, most - count);
            for (; count < end; count++, fast_count++) {
                const char *number = whole + (exact.at - text);
                assert_true(bd_json_skip_number(&exact) && *exact.at++ == ',');
                assert_same(number, values[count], strtof(number, NULL));
            }
            assert_int_equal(bd_json_peek(&fast), bd_json_peek(&exact));
            assert_ptr_equal(fast.at, exact.at);
            if (!bd_json_skip_number(&exact) || bd_json_peek(&exact) != ',')
                break;
            fast.at = ++exact.at;
        }
    }
    assert_true(fast_count > 200000);
}

/* Each text ends where its memory does, for the sanitizer to watch. */
static void a_list_that_is_cut_short_is_not_read_past_its_end(BD_UNUSED void **state)
{
    char whole[256];
    size_t size = (size_t)snprintf(whole, sizeof whole, "%s -1.%040d,\r\n -123456789.%032de-30, %.60f",
                                   leads[1], 1, 1, 0.5);
    for (size_t cut = 1; cut <= size; cut++) {
        BD_AUTO_FREE char *text = memcpy(malloc(cut), whole, cut);
        float values[16];
        bd_json json = reader_of(text, cut);
        do
            bd_json_f32_run(&json, values, BD_COUNT(values));
        while (bd_json_f32(&json, values) && json.at < json.end && *json.at++ == ',');
        assert_true(json.at <= json.end && (cut < size || (json.at == json.end && *values == 0.5F)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_round_to_the_nearest_even_beside_a_tie),
        cmocka_unit_test(floats_as_python_prints_them_take_the_fast_way),
        cmocka_unit_test(the_ends_of_the_range_read_as_strtof_does),
        cmocka_unit_test(only_json_numbers_are_read),
        cmocka_unit_test(a_long_list_is_read_as_strtof_does_up_to_its_first_fault),
        cmocka_unit_test(a_list_that_is_cut_short_is_not_read_past_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
