/* tests/gpu/twins.h: runs the same ops on the CPU and on the device, and compares all that they could have
 * touched. The device is that of $BATCHD_CUDA_MODULE, emulated or real.
 *
 *     ON_BOTH(1e-6, "relu of %d", n)
 *         OK(nd_unary(ND_RELU, twin(x), twin(out), &ctx));
 */
#pragma once

#include "core/fixture.h"

#include "core/device/device.h"

/* Floats agree within tolerance * (1 + |the CPU's|), and everything else in its bits. The text names the
 * case. */
#define ON_BOTH(tolerance, ...) for (begin_trial(tolerance, __VA_ARGS__); next_side();)
void begin_trial(double tolerance, const char *format, ...) BD_PRINTF(2, 3);
bool next_side(void);

/* On the CPU's turn `a`, and on the device's the same view of a copy of its whole buffer as it first was.
 * NULL stays NULL. */
const nd_array *twin(const nd_array *a);

/* The ops from here to the next call do not depend on the others, and may share their launches. */
void next_member(void);

nd_device *tested_device(void);

/* Dense float32 in [-1, 1). Now and then it starts one element into its buffer, as a stack's member may. */
nd_array *random_dense(uint64_t *seed, const nd_shape *shape);

/* Puts NaN, infinities, zeros of both signs and extreme numbers among a float array's values. */
void add_special_values(uint64_t *seed, const nd_array *a);

int tear_down_twins(void **state);
#define TWIN_TEST(name) cmocka_unit_test_teardown(name, tear_down_twins)

#define ONE_OF(seed, ...)                                                                                    \
    ((const int64_t[]){__VA_ARGS__})[random_int(seed, 0, BD_COUNT(((const int64_t[]){__VA_ARGS__})) - 1)]
