/* src/model/exec/cache.h: a plan's bd_shapes by request shape, bounded in bytes. Safe from any thread. */
#pragma once

#include "model/exec/shapes.h"

/* NULL if out of memory. */
bd_shape_cache *bd_shape_cache_new(size_t max_bytes);

/* Accepts NULL. Every entry must have been unreferenced. */
void bd_shape_cache_free(bd_shape_cache *cache);

/* Finds or works out the entry for the shapes of `inputs`. It stays valid, evicted or not, until
 * the caller drops its reference. Failures are not kept. */
BD_MUST_USE bd_status bd_shape_cache_get(const bd_plan *plan, const nd_array *inputs, const bd_shapes **out,
                                         bd_error *err);
void bd_shapes_unref(const bd_shapes *shapes);

/* Whether `shapes` is the entry for the shapes of `inputs`. */
bool bd_shapes_match(const bd_shapes *shapes, const nd_array *inputs);
