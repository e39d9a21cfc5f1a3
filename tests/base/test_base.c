#include "support/check.h"

#include "base/float_text.h"
#include "base/text.h"
#include "base/util.h"

static void a_prefix_keeps_the_status_and_the_cause(BD_UNUSED void **state)
{
    char long_name[2 * BD_MESSAGE_SIZE] = {0};
    memset(long_name, 'x', sizeof long_name - 1);
    bd_error err;
    bd_error_set(&err, BD_INVALID, "axis %d does not exist", 3);

    assert_fails(bd_error_prefix(&err, "%s", long_name), err, BD_INVALID, "xx: axis 3 does not exist");
}

static void printable_text_has_no_controls_and_no_broken_characters(BD_UNUSED void **state)
{
    char out[64];
    assert_string_equal(bd_printable("東京\n\x1b\xc2\x9b\xff", out, sizeof out),
                        "東京\\x0a\\x1b\\xc2\\x9b\\xff");
    assert_string_equal(bd_printable("東京", out, 6), "東");
    assert_int_equal(bd_utf8_length("\xc0\x80", 2), 0);         /* overlong */
    assert_int_equal(bd_utf8_length("\xed\xa0\x80", 3), 0);     /* a surrogate */
    assert_int_equal(bd_utf8_length("\xf4\x90\x80\x80", 4), 0); /* past U+10FFFF */
    assert_int_equal(bd_utf8_length("\xf0\x9f\x98\x80", 3), 0); /* cut short */
    assert_int_equal(bd_utf8_length("\xf0\x9f\x98\x80", 4), 4);
}

static void every_float_reads_back_to_the_same_bits(BD_UNUSED void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        uint32_t bits = (uint32_t)random_bits(&seed);
        float value, back;
        memcpy(&value, &bits, sizeof value);
        if (!isfinite(value))
            continue;
        char text[BD_FLOAT_TEXT_SIZE];
        size_t length = bd_format_f32(value, text);
        assert_ptr_equal(bd_parse_f32(text, text + length, &back), text + length);
        assert_memory_equal(&value, &back, sizeof value);
    }
}

static void tiny_numbers_become_zero_and_huge_ones_are_refused(BD_UNUSED void **state)
{
    const char *tiny[] = {"1e-60", "1000e-99999999999",
                          "0.00000000000000000000000000000000000000000000000001"};
    const char *huge[] = {"1e39", "0.001e+99999999999", "-1000000000000000000000000000000000000000000e-1"};
    for (size_t i = 0; i < BD_COUNT(tiny); i++) {
        float value = 1;
        assert_non_null(bd_parse_f32(tiny[i], strchr(tiny[i], '\0'), &value));
        assert_close(value, 0, 0);
        assert_null(bd_parse_f32(huge[i], strchr(huge[i], '\0'), &value));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_keeps_the_status_and_the_cause),
        cmocka_unit_test(printable_text_has_no_controls_and_no_broken_characters),
        cmocka_unit_test(every_float_reads_back_to_the_same_bits),
        cmocka_unit_test(tiny_numbers_become_zero_and_huge_ones_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
