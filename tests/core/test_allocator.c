#include "core/fixture.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/array/stack.h"

static void use_once(size_t bytes)
{
    nd_buffer *buffer = NULL;
    OK(nd_buffer_new(bytes, &buffer, &err));
    assert_int_equal((uintptr_t)nd_buffer_data(buffer) % 64, 0);
    assert_true(nd_buffer_capacity(buffer) >= bytes);
    assert_true(nd_buffer_extend(buffer, nd_buffer_capacity(buffer)));
    memset(nd_buffer_data(buffer), 0xff, nd_buffer_capacity(buffer));
    nd_buffer_release(buffer);
}

static void only_the_caching_models_reuse_a_block_of_a_like_size(BD_UNUSED void **state)
{
    for (nd_allocation model = 0; model < ND_ALLOCATION_COUNT; model++) {
        nd_allocator_set_model(model);
        nd_allocator_stats before = nd_allocator_read_stats();
        use_once(1000);
        use_once(990);
        nd_allocator_stats after = nd_allocator_read_stats();
        assert_int_equal(after.hits - before.hits, model != ND_DIRECT);
        assert_int_equal(after.misses - before.misses, model == ND_DIRECT ? 2 : 1);
        assert_int_equal(after.cached_bytes, model == ND_DIRECT ? 0 : 1024);
    }
}

static void a_size_class_adds_at_most_a_quarter(BD_UNUSED void **state)
{
    for (size_t bytes = 0; bytes < 1 << 20; bytes += bytes / 7 + 1) {
        nd_allocator_trim();
        use_once(bytes);
        assert_in_range(nd_allocator_read_stats().cached_bytes, bytes, bytes + BD_MAX(bytes / 4, 64));
    }
}

static void live_figures_follow_the_last_reference(BD_UNUSED void **state)
{
    nd_array *a = blank(ND_F32, ND_SHAPE(10, 25)), *row = KEEP(nd_slice, a, 0);
    assert_false(nd_buffer_is_unique(row->buffer));
    nd_release(a);
    assert_true(nd_buffer_is_unique(row->buffer));
    assert_int_equal(nd_allocator_read_stats().live_bytes, 1000);
    assert_int_equal(nd_allocator_read_stats().live_blocks, 1);
}

static void count_release(void *count)
{
    ++*(int *)count;
}

static void an_adopted_object_is_released_once(BD_UNUSED void **state)
{
    int releases = 0;
    nd_buffer *buffer = NULL;
    OK(nd_buffer_adopt(&releases, count_release, &buffer, &err));
    nd_buffer_release(nd_buffer_retain(buffer));
    assert_int_equal(releases, 0);
    nd_buffer_release(buffer);
    assert_int_equal(releases, 1);
}

static void zeros_are_zeros_in_a_reused_block(BD_UNUSED void **state)
{
    use_once(400000);
    uint64_t hits = nd_allocator_read_stats().hits;
    assert_all(MAKE(nd_zeros, ND_F32, ND_SHAPE(100000), ND_C), 0);
    assert_int_equal(nd_allocator_read_stats().hits, hits + 1);
}

static void the_cache_keeps_within_both_caps(BD_UNUSED void **state)
{
    nd_allocator_set_caps(10000, 4096);
    use_once(4097);
    assert_int_equal(nd_allocator_read_stats().cached_bytes, 0);
    for (int i = 0; i < 5; i++)
        blank(ND_U8, ND_SHAPE(4096));
    release_kept();
    assert_int_equal(nd_allocator_read_stats().cached_bytes, 2 * 4096);
}

static void what_a_class_adds_to_a_large_block_is_not_resident(BD_UNUSED void **state)
{
    nd_array *weights = blank(ND_U8, ND_SHAPE((8 << 20) + 1));
    size_t page = (size_t)getpagesize(),
           spare = nd_buffer_capacity(weights->buffer) - (size_t)nd_count(weights);
    char *end = (char *)weights->data + nd_count(weights);
    unsigned char is_resident = 0;
    for (size_t at = page - (uintptr_t)end % page; at < spare; at += page) {
        assert_int_equal(mincore(end + at, 1, &is_resident), 0);
        assert_false(is_resident & 1);
    }
}

static void a_failed_allocation_empties_the_cache_and_tries_once_more(BD_UNUSED void **state)
{
    use_once(100);
    nd_allocator_inject_failures(0, 1);
    blank(ND_U8, ND_SHAPE(5000));
    assert_int_equal(nd_allocator_read_stats().cached_bytes, 0);

    nd_allocator_inject_failures(0, 2);
    assert_fails(nd_empty(ND_U8, ND_SHAPE(5000), ND_C, kept(), &ctx), err, BD_NO_MEMORY, "5000 bytes");
}

/* Ops on a square that is awkward enough for each of them to need scratch memory. */
static bd_status use_scratch_memory(const nd_array *x, const nd_array *column)
{
    ND_AUTO flipped = nd_transpose(x);
    ND_AUTO joined = {0};
    BD_TRY(nd_binary(ND_MIN, &flipped, &flipped, x, &ctx));
    BD_TRY(nd_reduce_pair(ND_COSINE, x, &flipped, ND_AXIS(1), column, &ctx));
    BD_TRY(nd_reduce(ND_REDUCE_STD, x, ND_AXIS(1), column, &ctx));
    BD_TRY(nd_softmax(ND_SOFTMAX, x, x, &ctx));
    BD_TRY(nd_mmul(x, &flipped, x, &ctx));
    BD_TRY(nd_axpy(nd_count(x), 1, &flipped, x, &ctx));
    BD_TRY(nd_assign_if(x, &flipped, (nd_condition){ND_IF_NAN}, &ctx));
    BD_TRY(nd_vstack((nd_array[]){*x, flipped}, 2, ND_C, &joined, &ctx));
    nd_stack stack;
    BD_TRY(nd_stack_join((const nd_array *[]){x, column}, 2, &stack, &ctx));
    nd_stack_release(&stack);
    nd_array pieces[3];
    BD_TRY(nd_tear(x, ND_AXIS(1), pieces, &ctx));
    for (size_t i = 0; i < BD_COUNT(pieces); i++)
        nd_release(&pieces[i]);
    return BD_OK;
}

static void any_allocation_of_any_op_may_fail_without_a_leak(BD_UNUSED void **state)
{
    nd_allocator_set_model(ND_DIRECT);
    nd_array *x = KEEP(nd_slice, counting(ND_F, ND_SHAPE(2, 3, 3), 1), 1), *column = VECTOR(0, 0, 0);
    uint64_t live = nd_allocator_read_stats().live_blocks, successes = 0;
    for (bd_status status = BD_NO_MEMORY; status != BD_OK; successes++) {
        assert_int_equal(status, BD_NO_MEMORY);
        nd_allocator_inject_failures(successes, 2);
        status = use_scratch_memory(x, column);
        assert_int_equal(nd_allocator_read_stats().live_blocks, live);
    }
    assert_in_range(successes, 15, 100);
}

/* Returns NULL unless it was handed a block that another thread was using. */
static void *churn(void *seed)
{
    for (int i = 0; i < 5000; i++) {
        bd_error own;
        ND_AUTO a = {0};
        if (nd_empty(ND_U64, ND_SHAPE(random_int(seed, 1, 40)), ND_C, &a, ND_HOST(&own)) != BD_OK)
            return seed;
        *(void *volatile *)a.data = seed;
        if (i % 500 == 0)
            nd_allocator_trim();
        if (*(void *volatile *)a.data != seed)
            return seed;
    }
    return NULL;
}

static void threads_share_the_cache(BD_UNUSED void **state)
{
    nd_allocator_stats before = nd_allocator_read_stats();
    pthread_t threads[4];
    uint64_t seeds[] = {1, 2, 3, 4};
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &seeds[i]), 0);
    for (int i = 0; i < 4; i++) {
        void *failure;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
    nd_allocator_trim();
    nd_allocator_stats after = nd_allocator_read_stats();
    assert_int_equal(after.hits + after.misses - before.hits - before.misses, 4 * 5000);
    assert_int_equal(after.cached_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_caching_models_reuse_a_block_of_a_like_size),
        TEST(a_size_class_adds_at_most_a_quarter),
        TEST(live_figures_follow_the_last_reference),
        TEST(an_adopted_object_is_released_once),
        TEST(zeros_are_zeros_in_a_reused_block),
        TEST(the_cache_keeps_within_both_caps),
        TEST(what_a_class_adds_to_a_large_block_is_not_resident),
        TEST(a_failed_allocation_empties_the_cache_and_tries_once_more),
        TEST(any_allocation_of_any_op_may_fail_without_a_leak),
        TEST(threads_share_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
