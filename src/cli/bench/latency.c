#include "cli/bench/latency.h"

#include <math.h>

#include "base/util.h"

static size_t bucket_of(uint64_t ns)
{
    int dropped_bits = BD_MAX(63 - __builtin_clzll(ns | 1) - BD_LATENCY_BITS, 0);
    return ((size_t)dropped_bits << BD_LATENCY_BITS) + (size_t)(ns >> dropped_bits);
}

static uint64_t largest_in(size_t bucket)
{
    size_t dropped_bits = BD_MAX(bucket >> BD_LATENCY_BITS, 1) - 1;
    return ((uint64_t)(bucket - (dropped_bits << BD_LATENCY_BITS) + 1) << dropped_bits) - 1;
}

void bd_latencies_add(bd_latencies *latencies, uint64_t ns)
{
    latencies->count++;
    latencies->total_ns += (double)ns;
    latencies->max_ns = BD_MAX(latencies->max_ns, ns);
    latencies->buckets[bucket_of(ns)]++;
}

uint64_t bd_latencies_percentile(const bd_latencies *latencies, double share)
{
    uint64_t wanted = (uint64_t)ceil(share * (double)latencies->count);
    size_t bucket = 0;
    for (uint64_t seen = latencies->buckets[0]; seen < wanted;)
        seen += latencies->buckets[++bucket];
    return BD_MIN(largest_in(bucket), latencies->max_ns);
}
