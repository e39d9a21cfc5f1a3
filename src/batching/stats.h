/* src/batching/stats.h: what one queue has done. All but the gauges only grow. */
#pragma once

#include "batching/batch.h"

typedef struct bd_duration {
    uint64_t count, ns;
} bd_duration;

static inline void bd_duration_add(bd_duration *sum, bd_duration more)
{
    sum->count += more.count;
    sum->ns += more.ns;
}

/* The time spent stacking, running and tearing. */
typedef struct bd_compute_stats {
    bd_duration input, infer, output;
} bd_compute_stats;

typedef enum bd_failure {
    BD_FAILURE_REJECTED,  /* no room, or past its deadline */
    BD_FAILURE_CANCELLED, /* its client left */
    BD_FAILURE_BACKEND,   /* it ran and failed */
    BD_FAILURE_OTHER,
    BD_FAILURE_COUNT,
} bd_failure;

enum {
    BD_EXACT_BATCH_SIZES = 128, /* larger batches are counted under the power of two below their size */
    BD_BATCH_SIZE_CLASSES = BD_EXACT_BATCH_SIZES + 1 + 24,
};

enum {
    BD_TIME_BOUNDS = 21,
    BD_ROW_BOUNDS = 13,
};

/* Bucket i counts what is at most bound i and above the one before; the last counts the rest. */
extern const uint64_t bd_time_bounds_ns[BD_TIME_BOUNDS], bd_row_bounds[BD_ROW_BOUNDS];

typedef struct bd_stats {
    uint64_t waiting, running; /* gauges: requests that wait, and members of batches that run */

    uint64_t last_inference_ms; /* since the epoch; 0 for never */
    uint64_t inference_count;   /* rows answered */
    uint64_t execution_count;   /* batches that answered any */

    /* These count requests. Each is charged its batch's whole time; `queue` and `compute` are those
     * of the requests that succeeded. While its batch is paused, a request counts as queued. */
    bd_duration success, fail, queue;
    bd_compute_stats compute;
    uint64_t failures[BD_FAILURE_COUNT];

    /* These count requests that bring tensors, and single texts. A request that the response cache answers
     * whole also counts in `success`, and in `queue` with no wait. */
    bd_duration cache_hit, cache_miss;

    bd_duration yields;                              /* the pauses that batches made for other batches */
    bd_compute_stats batches[BD_BATCH_SIZE_CLASSES]; /* these count batches; most classes stay at 0 */

    /* How `success`, `queue` and the rows of each execution are distributed. */
    uint64_t latency_buckets[BD_TIME_BOUNDS + 1], queue_buckets[BD_TIME_BOUNDS + 1];
    uint64_t row_buckets[BD_ROW_BOUNDS + 1];
} bd_stats;

/* The rows of the batches that are counted in batches[size_class]. */
uint64_t bd_stats_batch_size(size_t size_class);

/* When a batch was sealed, and when each of its three stages ended. */
typedef struct bd_batch_times {
    uint64_t start_ns, stacked_ns, ran_ns, torn_ns;
    uint64_t stacked_paused_ns, ran_paused_ns; /* how much of those two stages it gave away */
} bd_batch_times;

static inline uint64_t bd_batch_paused_ns(const bd_batch_times *times)
{
    return times->stacked_paused_ns + times->ran_paused_ns;
}

/* Counts a request that ran. */
void bd_stats_count_run(bd_stats *stats, bd_status status, uint64_t arrival_ns, const bd_batch_times *times);

/* Counts one that the response cache has answered. */
void bd_stats_count_cached(bd_stats *stats, uint64_t arrival_ns);

/* Counts a batch that has been torn, and the requests in it that are not members of a fan-out. */
void bd_stats_count_batch(bd_stats *stats, const bd_batch *batch, const bd_batch_times *times);

/* Counts a request that ended with `status` and never ran. */
void bd_stats_count_drop(bd_stats *stats, bd_status status, uint64_t waited_ns);
