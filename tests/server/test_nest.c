#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "server/net/nest.h"
#include "support/check.h"

enum {
    SIZE = 5000
};

static bool is_resident(const bd_nest *nest)
{
    unsigned char state;
    assert_int_equal(mincore(nest->pages, 1, &state), 0);
    return state & 1;
}

/* Stretches of `length` bytes and of `gap` zeros take turns. */
static void check_round_trip(size_t length, size_t gap)
{
    uint8_t expected[SIZE];
    for (size_t i = 0; i < SIZE; i++)
        expected[i] = i % (length + gap) < length ? (uint8_t)(1 + i % UINT8_MAX) : 0;
    bd_nest nest = {0};
    assert_true(bd_nest_map(&nest, SIZE));
    uint8_t *block = memcpy(bd_nest_take(&nest, SIZE), expected, SIZE);

    bd_nest_pack(&nest);
    bd_nest_pack(&nest);
    assert_false(is_resident(&nest));
    bd_nest_unpack(&nest);

    assert_memory_equal(block, expected, SIZE);
    bd_nest_release(&nest);
}

static void packing_gives_the_pages_back_and_loses_nothing(BD_UNUSED void **state)
{
    static const size_t sizes[] = {0, 1, 2, 3, 254, 255, 256, 510, SIZE - 1, SIZE};
    for (size_t i = 0; i < BD_COUNT(sizes); i++)
        for (size_t j = i == 0; j < BD_COUNT(sizes); j++)
            check_round_trip(sizes[i], sizes[j]);
}

static void blocks_are_aligned_and_end_with_the_nest(BD_UNUSED void **state)
{
    bd_nest nest = {0};
    assert_true(bd_nest_map(&nest, 20));

    assert_ptr_equal(bd_nest_take(&nest, 1), nest.pages);
    assert_null(bd_nest_take(&nest, 5));
    assert_ptr_equal(bd_nest_take(&nest, 4), nest.pages + 16);
    assert_null(bd_nest_take(&nest, 1));

    assert_int_equal(bd_nest_room_from(&nest, nest.pages + 16), 4);
    assert_int_equal(bd_nest_room_from(&nest, &nest), 0);
    bd_nest_release(&nest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packing_gives_the_pages_back_and_loses_nothing),
        cmocka_unit_test(blocks_are_aligned_and_end_with_the_nest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
