/* src/core/ml/murmur.h: the hash that scikit-learn's FeatureHasher uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* MurmurHash3's 32-bit form for x86. */
uint32_t nd_murmur3(const void *bytes, size_t size, uint32_t seed);
