/* src/core/nn/attention/key_window.h: which keys a query sees in causal or sliding-window attention. */
#pragma once

#include "core/device/parameters.h"

/* Beyond any position, and small enough that sums of bounds and offsets do not overflow. */
#define ND_FAR_KEY (INT64_C(1) << 61)
#define ND_FAR_OFFSET (ND_FAR_KEY / 4)

/* `left` keys before and `right` keys after the query's own, which is key i + offset. A negative size leaves
 * that side open, so causal attention has -1 and 0. */
nd_key_window nd_key_window_around(int64_t left, int64_t right, int64_t offset);

/* The same window, `offset` keys further on. Any offset will do. */
nd_key_window nd_key_window_moved(nd_key_window window, int64_t offset);

typedef struct nd_key_range {
    int64_t begin, end;
} nd_key_range;

/* Those of `keys` that any of count >= 1 queries sees, from `query` on. */
nd_key_range nd_keys_seen(const nd_key_window *window, int64_t query, int64_t count, int64_t keys);

/* The most keys that so many neighbouring queries see, wherever the window is moved. */
int64_t nd_most_keys_seen(const nd_key_window *window, int64_t count, int64_t keys);

/* How many keys a query sees on average. */
double nd_mean_keys_seen(const nd_key_window *window, int64_t queries, int64_t keys);
