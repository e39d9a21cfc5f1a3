/* The module through backend.h alone: its options, its failures, and sizes that the CPU could not check in
 * good time. A test that has to break the device is skipped on a real one. */
#include "support/check.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/util.h"
#include "core/device/device.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "emulation/control.h"

static bd_error err;
#define OK(call) assert_ok(call, err)

static const nd_backend *backend;
static __typeof__(emulation_set) *set_emulation;
static __typeof__(emulation_count) *count_emulation;

static nd_backend_stream *stream;
static int stream_device;
static void *blocks[64]; /* freed after each test */
static size_t block_count;
static int logged_launches;

static bd_status allocate(BD_UNUSED nd_stream *owner, size_t bytes, nd_buffer **block, void **address,
                          bd_error *error)
{
    assert_true(block_count < BD_COUNT(blocks));
    BD_TRY(backend->allocate(stream_device, false, bytes, address, error));
    blocks[block_count++] = *address;
    *block = NULL;
    return BD_OK;
}

static void release(BD_UNUSED nd_buffer *block)
{
}

static bd_status stage(nd_stream *owner, const void *host, size_t bytes, void **address, bd_error *error)
{
    BD_TRY(allocate(owner, bytes, &(nd_buffer *){NULL}, address, error));
    BD_TRY(backend->upload(stream, *address, host, bytes, error));
    return backend->wait(stream, error);
}

BD_PRINTF(1, 2) static void count_launch(const char *format, ...)
{
    logged_launches += strncmp(format, "launch ", strlen("launch ")) == 0;
}

static int load_module(BD_UNUSED void **state)
{
    static const nd_core core = {allocate, release, stage, bd_error_set, count_launch};
    void *module = dlopen(getenv(ND_MODULE_VARIABLE), RTLD_NOW);
    nd_backend_entry *entry = module ? (nd_backend_entry *)dlsym(module, ND_BACKEND_ENTRY) : NULL;
    if (!entry || entry(ND_BACKEND_VERSION + 1, &core))
        return -1;
    backend = entry(ND_BACKEND_VERSION, &core);
    set_emulation = (__typeof__(set_emulation))dlsym(module, "emulation_set");
    count_emulation = (__typeof__(count_emulation))dlsym(module, "emulation_count");
    return backend ? 0 : -1;
}

static void emulate(const char *settings)
{
    if (set_emulation)
        set_emulation(settings);
    else
        skip();
}

static void open_stream(int device, nd_device_options options)
{
    backend->stream_free(BD_TAKE(stream));
    stream_device = device;
    OK(backend->stream_new(device, &options, NULL, &stream, &err));
}

static int clean_up(BD_UNUSED void **state)
{
    backend->stream_free(BD_TAKE(stream));
    while (block_count > 0)
        (void)backend->free(stream_device, false, blocks[--block_count], &err);
    logged_launches = 0;
    if (!set_emulation)
        return 0;
    set_emulation("devices=1,capability=90,lost=0,delay_us=0");
    emulation_counts left = count_emulation();
    return left.device_bytes || left.pinned_bytes || left.streams || left.events ? -1 : 0;
}

static nd_array blank(nd_dtype dtype, const nd_shape *shape)
{
    void *address = NULL;
    OK(allocate(NULL, (size_t)nd_shape_count(shape) * nd_dtype_size(dtype), &(nd_buffer *){NULL}, &address,
                &err));
    return nd_borrow(address, dtype, shape);
}

static bd_status run(nd_job job)
{
    return backend->run(stream, (const nd_job *[]){&job}, 1, &err);
}

static nd_job fill_job(nd_array out, float value)
{
    nd_job job = {ND_JOB_CAST, .operands = {out, {.dtype = ND_F32, .shape = out.shape}}};
    memcpy(&job.numbers[1], &value, sizeof value);
    return job;
}

static nd_array filled(const nd_shape *shape, float value)
{
    nd_array a = blank(ND_F32, shape);
    OK(run(fill_job(a, value)));
    return a;
}

static float float_at(const nd_array *a, int64_t offset)
{
    float value = 0;
    OK(backend->download(stream, &value, (float *)a->data + offset, sizeof value, &err));
    OK(backend->wait(stream, &err));
    return value;
}

/* Of matrices large enough that cuBLAS takes tensor cores if it may. TF32 has no room for the 2^-13. */
static float mean_product(bool allows_tf32)
{
    open_stream(0, (nd_device_options){.allows_tf32 = allows_tf32});
    nd_array a = filled(ND_SHAPE(512, 512), 1 + 0x1p-13F), b = filled(&a.shape, 1),
             out = blank(ND_F32, &a.shape);
    OK(run((nd_job){ND_JOB_GEMM, .alpha = 1, .operands = {out, a, b}}));
    return float_at(&out, 777) / 512;
}

static void products_are_true_float32_unless_tf32_is_allowed(BD_UNUSED void **state)
{
    assert_close(mean_product(false), 1 + 0x1p-13, 0);
    assert_close(mean_product(true), 1, 0);
}

static void many_jobs_take_one_launch(BD_UNUSED void **state)
{
    enum {
        JOBS = 50
    };
    open_stream(0, (nd_device_options){.verbose = true});
    nd_array all = blank(ND_F32, ND_SHAPE(JOBS, 3000));
    nd_job jobs[JOBS];
    const nd_job *list[JOBS];
    for (int i = 0; i < JOBS; i++) {
        jobs[i] = fill_job(nd_borrow((float *)all.data + i * 3000, ND_F32, ND_SHAPE(1 + 60 * i)), (float)i);
        list[i] = &jobs[i];
    }

    OK(backend->run(stream, list, JOBS, &err));

    assert_int_equal(logged_launches, 1);
    for (int i = 0; i < JOBS; i++)
        assert_close(float_at(&all, i * 3000 + 60 * i), i, 0);
}

static void only_a_large_product_has_a_launch_of_its_own(BD_UNUSED void **state)
{
    static const int64_t sides[] = {3, 700, 20, 70};
    open_stream(0, (nd_device_options){.verbose = true});
    nd_job jobs[BD_COUNT(sides)];
    const nd_job *list[BD_COUNT(sides)];
    for (size_t i = 0; i < BD_COUNT(sides); i++) {
        nd_array a = filled(ND_SHAPE(sides[i], sides[i]), 2);
        jobs[i] = (nd_job){ND_JOB_GEMM, .alpha = 1, .operands = {blank(ND_F32, &a.shape), a, a}};
        list[i] = &jobs[i];
    }
    logged_launches = 0;

    OK(backend->run(stream, list, BD_COUNT(list), &err));

    assert_int_equal(logged_launches, 2);
    for (size_t i = 0; i < BD_COUNT(sides); i++)
        assert_close(float_at(&jobs[i].operands[0], sides[i] * sides[i] - 1), 4 * (double)sides[i], 0);
}

static void offsets_take_64_bits(BD_UNUSED void **state)
{
    const int64_t pitch = (1LL << 31) + 4; /* in elements */
    if (set_emulation)
        set_emulation("memory=17179869184");
    open_stream(0, (nd_device_options){0});
    nd_array far = blank(ND_F32, ND_SHAPE(pitch + 4)), sums = blank(ND_F32, ND_SHAPE(1, 4));
    nd_array ones = filled(ND_SHAPE(4, 1), 1), products = blank(ND_F32, ND_SHAPE(2, 1));
    nd_array rows = {far.data, .dtype = ND_F32, .shape = *ND_SHAPE(2, 4), .strides = {pitch, 1}};

    OK(run(fill_job(rows, 3)));
    OK(run((nd_job){ND_JOB_UNARY, ND_NEG, .operands = {rows, rows}}));
    OK(run((nd_job){ND_JOB_REDUCE, ND_REDUCE_SUM, .axes = ND_AXIS(0), .operands = {sums, rows}}));
    OK(run((nd_job){ND_JOB_CUMSUM, .axes = ND_AXIS(0), .operands = {rows, rows}}));
    OK(run((nd_job){ND_JOB_GEMM, .alpha = 1, .operands = {products, rows, ones}}));

    assert_close(float_at(&sums, 3), -6, 0);
    assert_close(float_at(&far, pitch + 3), -6, 0);
    assert_close(float_at(&products, 1), -24, 0);
}

static void running_out_of_memory_leaves_the_device_usable(BD_UNUSED void **state)
{
    open_stream(0, (nd_device_options){0});

    assert_fails(backend->allocate(0, false, 1ULL << 44, &(void *){NULL}, &err), err, BD_NO_MEMORY,
                 "out of memory");

    nd_array a = filled(ND_SHAPE(4), 2);
    assert_close(float_at(&a, 3), 2, 0);
}

static void a_lost_device_fails_every_call_as_unavailable(BD_UNUSED void **state)
{
    emulate("");
    open_stream(0, (nd_device_options){0});
    nd_array a = filled(ND_SHAPE(2, 2), 1), out = blank(ND_F32, &a.shape);
    float host = 0;

    emulate("lost=1");

    assert_fails(backend->wait(stream, &err), err, BD_UNAVAILABLE, "ECC");
    assert_int_equal(run(fill_job(a, 2)), BD_UNAVAILABLE);
    assert_int_equal(run((nd_job){ND_JOB_GEMM, .alpha = 1, .operands = {out, a, a}}), BD_UNAVAILABLE);
    assert_int_equal(backend->upload(stream, a.data, &host, sizeof host, &err), BD_UNAVAILABLE);
    assert_int_equal(backend->download(stream, &host, a.data, sizeof host, &err), BD_UNAVAILABLE);
    assert_int_equal(backend->allocate(0, false, 4, &(void *){NULL}, &err), BD_UNAVAILABLE);
    assert_int_equal(backend->allocate(0, true, 4, &(void *){NULL}, &err), BD_UNAVAILABLE);
    assert_int_equal(
        backend->stream_new(0, &(nd_device_options){0}, NULL, &(nd_backend_stream *){NULL}, &err),
        BD_UNAVAILABLE);
}

static void a_refused_launch_is_not_a_lost_device(BD_UNUSED void **state)
{
    emulate("capability=75");
    open_stream(0, (nd_device_options){0});

    assert_fails(run(fill_job(blank(ND_F32, ND_SHAPE(4)), 1)), err, BD_INTERNAL, "copy failed");
}

static void debug_blames_the_launch_that_failed(BD_UNUSED void **state)
{
    emulate("devices=4,lose_after=2");
    open_stream(3, (nd_device_options){.debug = true});
    nd_array a = filled(ND_SHAPE(4), 1);

    assert_fails(run((nd_job){ND_JOB_SOFTMAX, .axes = 1, .operands = {a, a}}), err, BD_UNAVAILABLE,
                 "softmax");
}

static void a_thread_may_change_devices_between_calls(BD_UNUSED void **state)
{
    emulate("devices=2,delay_us=1000");
    char name[ND_DEVICE_NAME_SIZE];
    open_stream(1, (nd_device_options){0});
    nd_array a = filled(ND_SHAPE(2, 2), 3), out = blank(ND_F32, &a.shape);

    OK(backend->open_device(0, name, &err));
    OK(run((nd_job){ND_JOB_GEMM, .alpha = 1, .operands = {out, a, a}}));
    OK(backend->open_device(0, name, &err));

    assert_close(float_at(&out, 3), 18, 0);
}

static void a_missing_or_old_device_is_refused_with_the_reason(BD_UNUSED void **state)
{
    char name[ND_DEVICE_NAME_SIZE];
    int count = 0;
    OK(backend->count_devices(&count, &err));
    assert_fails(backend->open_device(count, name, &err), err, BD_UNSUPPORTED, "invalid device ordinal");

    emulate("capability=75");
    assert_fails(backend->open_device(0, name, &err), err, BD_UNSUPPORTED, "compute capability 7.5");
    emulate("devices=0");
    assert_fails(backend->count_devices(&count, &err), err, BD_UNSUPPORTED, "no CUDA-capable device");
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(products_are_true_float32_unless_tf32_is_allowed),
        TEST(many_jobs_take_one_launch),
        TEST(only_a_large_product_has_a_launch_of_its_own),
        TEST(offsets_take_64_bits),
        TEST(running_out_of_memory_leaves_the_device_usable),
        TEST(a_lost_device_fails_every_call_as_unavailable),
        TEST(a_refused_launch_is_not_a_lost_device),
        TEST(debug_blames_the_launch_that_failed),
        TEST(a_thread_may_change_devices_between_calls),
        TEST(a_missing_or_old_device_is_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, load_module, NULL);
}
