/* src/core/nn/common/scratch.h: parallel loops that need working memory. */
#pragma once

#include "base/util.h"
#include "core/threads/workers.h"

/* As nd_parallel_for, with scratch memory of its own for each call of fn. */
typedef bd_status nd_scratch_fn(const void *context, int64_t begin, int64_t end, void *scratch,
                                bd_error *err);
BD_MUST_USE bd_status nd_parallel_with_scratch(int64_t count, int64_t item_work, size_t scratch_bytes,
                                               nd_scratch_fn *fn, const void *context, bd_error *err);
