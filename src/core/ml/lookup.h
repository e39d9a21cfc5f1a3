/* src/core/ml/lookup.h: finds values among fixed keys. A built table is safe from any thread. */
#pragma once

#include "core/array/array.h"

#define ND_LOOKUP_TYPES (ND_FLOATS | ND_TYPE(ND_I16) | ND_TYPE(ND_I32) | ND_TYPE(ND_I64) | ND_TYPE(ND_STRING))

typedef struct nd_lookup nd_lookup;

/* `keys` is dense and of ND_LOOKUP_TYPES. The bytes of strings must outlive the table. */
BD_MUST_USE bd_status nd_lookup_new(const nd_array *keys, nd_lookup **out, bd_error *err);

/* Accepts NULL. */
void nd_lookup_free(nd_lookup *lookup);

/* The position of the last key that equals element `index` of the dense x, or -1. x has the keys' type,
 * or is any number if they are integers: a float is then truncated. NaN equals a key that is NaN. */
int64_t nd_lookup_find(const nd_lookup *lookup, const nd_array *x, int64_t index);
