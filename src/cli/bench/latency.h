/* src/cli/bench/latency.h: percentiles of any number of durations, in fixed memory. */
#pragma once

#include <stdint.h>

/* Each power of two is cut into 2^8 buckets, so a percentile is at most 0.4% too high. */
enum {
    BD_LATENCY_BITS = 8,
    BD_LATENCY_BUCKETS = (64 - BD_LATENCY_BITS + 1) << BD_LATENCY_BITS,
};

/* All zeros is empty. */
typedef struct bd_latencies {
    uint64_t count, max_ns;
    double total_ns;
    uint64_t buckets[BD_LATENCY_BUCKETS];
} bd_latencies;

void bd_latencies_add(bd_latencies *latencies, uint64_t ns);

/* The least duration that `share` of them, in (0, 1], do not exceed. There must be some. */
uint64_t bd_latencies_percentile(const bd_latencies *latencies, double share);
