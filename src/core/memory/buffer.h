/* src/core/memory/buffer.h: reference-counted memory from the caching allocator. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

typedef struct nd_buffer nd_buffer;

/* Uninitialised and aligned to 64 bytes, with one reference. 0 bytes is allowed. */
BD_MUST_USE bd_status nd_buffer_new(size_t bytes, nd_buffer **out, bd_error *err);

/* Counts references to something that the allocator does not own; the last one calls
 * release(data). On failure release is not called. Its capacity is 0. */
BD_MUST_USE bd_status nd_buffer_adopt(void *data, void (*release)(void *data), nd_buffer **out,
                                      bd_error *err);

void *nd_buffer_data(const nd_buffer *buffer);

/* How many bytes may be used, and how many it could be extended to. */
size_t nd_buffer_size(const nd_buffer *buffer);
size_t nd_buffer_capacity(const nd_buffer *buffer);

/* The resident memory that it stands for. 0 for NULL. */
size_t nd_buffer_footprint(const nd_buffer *buffer);

/* Makes at least `bytes` usable where they lie. False past its capacity, or if its meter refuses. */
BD_MUST_USE bool nd_buffer_extend(nd_buffer *buffer, size_t bytes);

/* Replaces a host buffer with one of `bytes`, which begins with the `kept` bytes that lay at `offset` and can
 * be extended to twice those. When memory is scarce, the two are never resident side by side. On failure
 * *buffer is untouched. */
BD_MUST_USE bd_status nd_buffer_move(nd_buffer **buffer, size_t offset, size_t kept, size_t bytes,
                                     bd_error *err);

/* Whether the caller's reference is the only one. */
bool nd_buffer_is_unique(const nd_buffer *buffer);

/* Both accept NULL. nd_buffer_retain returns its argument. */
nd_buffer *nd_buffer_retain(nd_buffer *buffer);
void nd_buffer_release(nd_buffer *buffer);
