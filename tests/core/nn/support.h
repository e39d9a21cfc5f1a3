/* tests/core/nn/support.h: arrays that notice stray accesses, and a run of the tests for each ISA. */
#pragma once

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "core/array/context.h"
#include "core/nn/common/epilogue.h"
#include "core/nn/weights/weights.h"
#include "core/simd/isa.h"
#include "core/threads/workers.h"
#include "support/check.h"

enum {
    GUARD_BYTES = 256
};

static uint64_t seed = 1;
static bd_error err;
static nd_pack_options packing;

static inline bool uses_bf16(void)
{
    return packing.precision == ND_PRECISION_BF16 && nd_isa_has_bf16();
}

static inline int64_t between(int64_t low, int64_t high)
{
    return random_int(&seed, low, high);
}

static inline size_t bytes_of(const nd_array *a)
{
    return (size_t)nd_count(a) * nd_dtype_size(a->dtype);
}

static inline size_t mapped_bytes(const nd_array *a)
{
    size_t page = (size_t)getpagesize();
    return (bytes_of(a) + GUARD_BYTES + page - 1) / page * page;
}

/* Every byte is 0xff, which is NaN as a float, and so are the guard bytes before it. The page after it
 * is inaccessible, so that even a read past the end is caught. */
static inline nd_array blank(nd_dtype dtype, const nd_shape *shape)
{
    nd_array a = nd_borrow(NULL, dtype, shape);
    size_t size = mapped_bytes(&a);
    char *start = mmap(NULL, size + (size_t)getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(start != MAP_FAILED);
    assert_int_equal(mprotect(start, size, PROT_READ | PROT_WRITE), 0);
    memset(start, 0xff, size);
    a.data = start + size - bytes_of(&a);
    return a;
}

static inline void check_and_unmap(nd_array *a)
{
    for (const uint8_t *guard = (uint8_t *)a->data - GUARD_BYTES; guard < (uint8_t *)a->data; guard++)
        if (*guard != 0xff)
            fail_msg("a guard byte was overwritten");
    munmap((char *)a->data + bytes_of(a) - mapped_bytes(a), mapped_bytes(a) + (size_t)getpagesize());
}

#define GUARDED __attribute__((cleanup(check_and_unmap))) nd_array

static inline float *floats(const nd_array *a)
{
    return a->data;
}

/* Floats in [-1, 1), or bytes of any value. */
static inline nd_array noise(nd_dtype dtype, const nd_shape *shape)
{
    nd_array a = blank(dtype, shape);
    for (int64_t i = 0, count = nd_count(&a); i < count; i++) {
        if (dtype == ND_F32)
            floats(&a)[i] = random_float(&seed, -1, 1);
        else
            ((uint8_t *)a.data)[i] = (uint8_t)random_bits(&seed);
    }
    return a;
}

/* Some indices of the first axis. */
static inline nd_array part_of(const nd_array *a, int64_t first, int64_t count)
{
    nd_array part = *a;
    part.data = (char *)a->data + (size_t)(first * a->strides[0]) * nd_dtype_size(a->dtype);
    part.shape.dims[0] = count;
    return part;
}

static inline nd_array swapped(nd_array a, int first, int second)
{
    nd_array b = a;
    b.shape.dims[first] = a.shape.dims[second];
    b.shape.dims[second] = a.shape.dims[first];
    b.strides[first] = a.strides[second];
    b.strides[second] = a.strides[first];
    return b;
}

static inline void assert_same_bits(const nd_array *a, const nd_array *b)
{
    assert_int_equal(bytes_of(a), bytes_of(b));
    assert_int_equal(memcmp(a->data, b->data, bytes_of(a)), 0);
}

/* Rounds both operands as a product of this shape will have done, if it was allowed bfloat16. */
static inline void round_as_multiplied(const nd_array *x, const nd_array *w, int64_t depth, int64_t columns)
{
    for (int side = 0; side < 2 && uses_bf16() && depth >= 32 && columns >= 32; side++) {
        const nd_array *a = side ? w : x;
        for (int64_t i = 0, count = nd_count(a); i < count; i++) {
            int exponent = 0;
            float fraction = frexpf(floats(a)[i], &exponent);
            floats(a)[i] = ldexpf(nearbyintf(fraction * 256) / 256, exponent);
        }
    }
}

static inline int allow_bf16(BD_UNUSED void **state)
{
    packing.precision = ND_PRECISION_BF16;
    return 0;
}

static inline int forbid_bf16(BD_UNUSED void **state)
{
    packing.precision = ND_PRECISION_FP32;
    return 0;
}

#define BF16_TEST(test)                                                                                      \
    {                                                                                                        \
#test " under bf16", test, allow_bf16, forbid_bf16                                                   \
    }

static inline double clipped(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}

static inline double activated(nd_activation a, double x)
{
    switch (a.kind) {
    case ND_ACT_NONE:
        return x;
    case ND_ACT_RELU:
        return clipped(x, 0, INFINITY);
    case ND_ACT_CLIP:
        return clipped(x, a.alpha, a.beta);
    case ND_ACT_LEAKY_RELU:
        return x < 0 ? a.alpha * x : x;
    case ND_ACT_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case ND_ACT_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ND_ACT_SIGMOID:
        return 1 / (1 + exp(-x));
    case ND_ACT_TANH:
        return tanh(x);
    case ND_ACT_SWISH:
        return x / (1 + exp(-a.alpha * x));
    case ND_ACT_HARD_SIGMOID:
        return clipped(a.alpha * x + a.beta, 0, 1);
    default:
        return x * clipped(a.alpha * x + a.beta, 0, 1);
    }
}

static inline nd_epilogue random_epilogue(const nd_array *bias, const nd_array *residual)
{
    return (nd_epilogue){between(0, 1) ? bias : NULL,
                         between(0, 1) ? residual : NULL,
                         {(nd_activation_kind)between(ND_ACT_NONE, ND_ACT_HARD_SWISH), 0.25F, 0.75F}};
}

/* What the epilogue makes of the sum for element `index` of the output. */
static inline double finished(const nd_epilogue *e, int64_t index, double sum)
{
    sum += e->bias ? floats(e->bias)[index % nd_count(e->bias)] : 0;
    return activated(e->activation, sum + (e->residual ? floats(e->residual)[index] : 0));
}

/* The same epilogue, with its residual copied into `out` and read from there. */
static inline nd_epilogue in_place(nd_epilogue e, const nd_array *out)
{
    if (e.residual) {
        memcpy(out->data, e.residual->data, bytes_of(out));
        e.residual = out;
    }
    return e;
}

/* Evaluates a call with workers idle, who share it if it is big enough. */
#define assert_ok_on_workers(call)                                                                           \
    do {                                                                                                     \
        assert_ok(nd_workers_start((int)between(2, 5), &err), err);                                          \
        bd_status shared_status = (call);                                                                    \
        nd_workers_stop();                                                                                   \
        assert_ok(shared_status, err);                                                                       \
    } while (0)

/* Runs the tests on each ISA that the CPU has, or only on the one that the command line names. */
#define RUN_ON_EACH_ISA(tests, argc, argv)                                                                   \
    ({                                                                                                       \
        int failures = 0;                                                                                    \
        int runs = 0;                                                                                        \
        for (nd_isa isa = 0; isa < ND_ISA_COUNT; isa++) {                                                    \
            if (((argc) < 2 || strcmp((argv)[1], nd_isa_name(isa)) == 0) && nd_isa_use(isa)) {               \
                printf("ISA %s\n", nd_isa_name(isa));                                                        \
                failures += cmocka_run_group_tests_name(nd_isa_name(isa), tests, NULL, NULL);                \
                runs++;                                                                                      \
            }                                                                                                \
        }                                                                                                    \
        failures > 0 || runs == 0;                                                                           \
    })
