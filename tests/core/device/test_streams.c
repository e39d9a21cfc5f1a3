/* Order, memory and lanes on the device that $BATCHD_TEST_DEVICE names. What needs the emulation's counts or
 * faults is skipped on hardware. */
#include "core/fixture.h"

#include <dlfcn.h>
#include <pthread.h>

#include "core/ops/index.h"
#include "gpu/emulation/control.h"

static void *emulation_function(const char *name)
{
    const char *path = getenv(ND_MODULE_VARIABLE);
    void *module = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    void *function = module ? dlsym(module, name) : NULL;
    if (!function)
        skip();
    return function;
}

static emulation_counts counted(void)
{
    OK(nd_stream_wait(ctx.stream, &err));
    return ((__typeof__(&emulation_count))emulation_function("emulation_count"))();
}

static void emulate(const char *settings)
{
    ((__typeof__(&emulation_set))emulation_function("emulation_set"))(settings);
}

static void arrays_are_made_on_the_device_and_stay_there(BD_UNUSED void **state)
{
    emulation_counts before = counted();
    nd_array *x = MAKE(nd_ones, ND_F32, ND_SHAPE(300), ND_C), *y = MAKE(nd_dup, x, ND_C);
    for (int i = 0; i < 10; i++)
        OK(nd_binary(ND_ADD, x, y, y, &ctx));

    emulation_counts after = counted();

    assert_true(nd_is_on_device(x->data) && nd_is_on_device(y->data));
    assert_int_equal(after.uploads + after.downloads, before.uploads + before.downloads);
    assert_int_equal(after.waits, before.waits + 1);
    assert_all(y, 11);
}

static void an_output_on_the_host_has_seen_every_earlier_op(BD_UNUSED void **state)
{
    float values[] = {1, 2, 3, 4, 5, 6};
    nd_array host = nd_borrow(values, ND_F32, ND_SHAPE(6)), *odd = KEEP(nd_range, &host, 0, 5, 3, -2);
    nd_array *x = VECTOR(10, 20, 30);
    OK(nd_binary(ND_ADD, x, odd, x, &ctx));
    values[1] = -1; /* an operand has been read when its op returns */

    OK(nd_scalar(ND_MUL, x, 2, odd, &ctx));

    assert_memory_equal(values, ((float[]){1, 64, 3, 48, 5, 32}), sizeof values);
}

static void zeros_are_zeros_in_a_block_that_is_used_again(BD_UNUSED void **state)
{
    const void *used = filled(ND_C, ND_SHAPE(1000), 7)->data;
    release_kept();

    nd_array *zeros = MAKE(nd_zeros, ND_F32, ND_SHAPE(1000), ND_C);

    assert_ptr_equal(zeros->data, used);
    assert_all(zeros, 0);
}

static void *allocate_on_another_stream(void *array)
{
    bd_error own;
    nd_stream *stream;
    if (nd_stream_open(test_device, &stream, &own) != BD_OK)
        return NULL;
    bd_status status = nd_zeros(ND_F32, ND_SHAPE(1000), ND_C, array, &(nd_context){&own, stream});
    return nd_stream_close(stream, &own) == BD_OK && status == BD_OK ? array : NULL;
}

static const void *block_of_another_stream(void)
{
    pthread_t thread;
    void *array;
    assert_int_equal(pthread_create(&thread, NULL, allocate_on_another_stream, kept()), 0);
    pthread_join(thread, &array);
    assert_non_null(array);
    return ((nd_array *)array)->data;
}

static void no_other_stream_gets_a_block_that_queued_work_uses(BD_UNUSED void **state)
{
    nd_array *x = filled(ND_C, ND_SHAPE(1000), 7), *sum = blank(ND_F32, ND_SCALAR);
    const void *used = x->data;
    OK(nd_reduce(ND_REDUCE_SUM, x, ND_ALL_AXES, sum, &ctx));
    nd_release(x);

    assert_ptr_not_equal(block_of_another_stream(), used);
    assert_values(sum, 7000);
    assert_ptr_equal(block_of_another_stream(), used);
}

static void a_thread_may_use_the_host_and_two_streams_side_by_side(BD_UNUSED void **state)
{
    nd_context other = {&err};
    OK(nd_stream_open(test_device, &other.stream, &err));
    nd_array *on_host = kept(), *on_other = kept(), *on_first = MAKE(nd_ones, ND_F32, ND_SHAPE(3), ND_C);

    OK(nd_ones(ND_F32, ND_SHAPE(3), ND_C, on_host, ND_HOST(&err)));
    OK(nd_dup(on_host, ND_C, on_other, &other));
    OK(nd_stream_close(other.stream, &err));
    OK(nd_binary(ND_ADD, on_first, on_other, on_first, &ctx));

    assert_false(nd_is_on_device(on_host->data));
    assert_true(nd_is_on_device(on_other->data));
    assert_all(on_first, 2);
}

static void each_allocation_model_keeps_what_it_says(BD_UNUSED void **state)
{
    const uint64_t kept_blocks[ND_ALLOCATION_COUNT] = {[ND_CACHE_ALL] = 2, [ND_CACHE_HOST] = 1};
    for (nd_allocation model = 0; model < ND_ALLOCATION_COUNT; model++) {
        nd_allocator_set_model(model);
        filled(ND_C, ND_SHAPE(1024), 1); /* a block there, and a pinned one */
        release_kept();

        assert_int_equal(memory_stats().cached_bytes, kept_blocks[model] * 4096);
    }
}

static void the_cache_keeps_within_its_caps(BD_UNUSED void **state)
{
    nd_allocator_set_caps(10000, 4096);
    MAKE(nd_empty, ND_U8, ND_SHAPE(5000), ND_C);
    release_kept();
    assert_int_equal(memory_stats().cached_bytes, 0);

    for (int i = 0; i < 3; i++)
        MAKE(nd_empty, ND_U8, ND_SHAPE(4096), ND_C);
    release_kept();
    assert_int_equal(memory_stats().cached_bytes, 2 * 4096);
}

static void sizes_that_no_longer_occur_make_way_in_a_full_cache(BD_UNUSED void **state)
{
    nd_allocator_set_caps(8192, 8192);
    for (int i = 0; i < 8; i++)
        MAKE(nd_empty, ND_U8, ND_SHAPE(1024), ND_C);
    release_kept();
    uint64_t misses = memory_stats().misses;

    for (int64_t bytes = 4096; bytes > 2048; bytes -= 512) {
        for (int layer = 0; layer < 3; layer++, release_kept())
            MAKE(nd_empty, ND_U8, ND_SHAPE(bytes), ND_C);
        assert_int_equal(memory_stats().misses, misses + 1);
    }
}

static void a_failed_allocation_empties_the_cache_and_is_tried_once_more(BD_UNUSED void **state)
{
    MAKE(nd_empty, ND_U8, ND_SHAPE(4096), ND_C);
    release_kept();
    emulate("fail_alloc=1");

    MAKE(nd_empty, ND_U8, ND_SHAPE(100), ND_C);

    assert_int_equal(memory_stats().cached_bytes, 0);
}

static void an_array_too_large_for_the_device_is_an_error_and_no_more(BD_UNUSED void **state)
{
    assert_fails(nd_empty(ND_U8, ND_SHAPE((int64_t)1 << 44), ND_C, kept(), &ctx), err, BD_NO_MEMORY,
                 "memory");

    assert_values(reduced(ND_REDUCE_SUM, VECTOR(1, 2), ND_ALL_AXES), 3);
}

/* Each lane frees its scratch, which the next must not be given while their ops are held back. */
static int64_t launches_of_lanes(int count)
{
    nd_array *sums[16], *rows[16];
    for (int i = 0; i < count; i++) {
        rows[i] = counting(ND_C, ND_SHAPE(2 + i), 1);
        sums[i] = blank(ND_F32, ND_SCALAR);
    }
    int64_t before = counted().kernels;
    nd_lanes lanes = nd_lanes_open(ctx.stream);
    for (int i = 0; i < count; i++) {
        ND_AUTO scratch = {0};
        nd_lanes_next(&lanes);
        OK(nd_empty(ND_F32, &rows[i]->shape, ND_C, &scratch, &ctx));
        OK(nd_scalar(ND_MUL, rows[i], i, &scratch, &ctx));
        OK(nd_reduce(ND_REDUCE_MAX, &scratch, ND_ALL_AXES, sums[i], &ctx));
    }
    nd_lanes_close(&lanes);
    int64_t launches = counted().kernels - before;
    for (int i = 0; i < count; i++)
        assert_values(sums[i], (2 + i) * i);
    return launches;
}

static void lanes_of_unlike_shapes_share_their_launches(BD_UNUSED void **state)
{
    assert_int_equal(launches_of_lanes(16), launches_of_lanes(1));
}

static void a_mirrored_constant_is_not_uploaded_again(BD_UNUSED void **state)
{
    nd_array constant = nd_borrow((float[]){1, 2, 3, 4}, ND_F32, ND_SHAPE(4)), *x = VECTOR(10, 20);
    nd_mirrors mirrors = {0};
    int64_t before = counted().uploads;
    OK(nd_mirrors_add(&mirrors, &constant, &ctx));
    nd_stream_use_mirrors(ctx.stream, &mirrors);

    OK(nd_binary(ND_ADD, x, KEEP(nd_range, &constant, 0, 3, 2, -2), x, &ctx));

    assert_int_equal(counted().uploads, before + 1);
    assert_values(x, 14, 22);
    nd_stream_use_mirrors(ctx.stream, NULL);
    nd_mirrors_release(&mirrors);
}

static void a_bad_index_fails_its_op_or_goes_to_its_flag(BD_UNUSED void **state)
{
    nd_array *x = VECTOR(5, 6, 7), *bad = VECTOR_OF(ND_I64, -1, 3), *out = blank(ND_F32, ND_SHAPE(2));
    REFUSED(nd_take(x, 0, bad, out, &ctx), "index 3 is out of range for axis 0; expected -3 to 2");

    nd_array *flags = MAKE(nd_zeros, ND_U8, ND_SHAPE(2, sizeof(nd_fault)), ND_C);
    nd_stream_report_faults(ctx.stream, flags->data, 4);
    OK(nd_take(x, 0, VECTOR_OF(ND_I64, 0, 1), out, &ctx));
    nd_stream_report_faults(ctx.stream, (nd_fault *)flags->data + 1, 9);
    OK(nd_take(x, 0, bad, out, &ctx));
    nd_stream_report_faults(ctx.stream, NULL, 0);

    assert_memory_equal(visible(flags)->data, ((nd_fault[]){{0}, {9, 0, 3, 3}}), 2 * sizeof(nd_fault));
}

static void what_the_device_lacks_is_refused(BD_UNUSED void **state)
{
    nd_array *whole = reshaped(VECTOR_OF(ND_I32, 1), ND_SHAPE(1, 1));
    assert_fails(nd_mmul(whole, whole, whole, &ctx), err, BD_UNSUPPORTED, "no product of integers");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(arrays_are_made_on_the_device_and_stay_there),
        TEST(an_output_on_the_host_has_seen_every_earlier_op),
        TEST(zeros_are_zeros_in_a_block_that_is_used_again),
        TEST(no_other_stream_gets_a_block_that_queued_work_uses),
        TEST(a_thread_may_use_the_host_and_two_streams_side_by_side),
        TEST(each_allocation_model_keeps_what_it_says),
        TEST(the_cache_keeps_within_its_caps),
        TEST(sizes_that_no_longer_occur_make_way_in_a_full_cache),
        TEST(a_failed_allocation_empties_the_cache_and_is_tried_once_more),
        TEST(an_array_too_large_for_the_device_is_an_error_and_no_more),
        TEST(lanes_of_unlike_shapes_share_their_launches),
        TEST(a_mirrored_constant_is_not_uploaded_again),
        TEST(a_bad_index_fails_its_op_or_goes_to_its_flag),
        TEST(what_the_device_lacks_is_refused),
    };
    return test_device ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_FAILURE;
}
