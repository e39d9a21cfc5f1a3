#include "batching/stats.h"

#include "base/clock.h"
#include "base/util.h"

#define DECADE(ns) UINT64_C(ns), UINT64_C(ns) * 5 / 2, UINT64_C(ns) * 5

const uint64_t bd_time_bounds_ns[BD_TIME_BOUNDS] = {
    DECADE(10000),     DECADE(100000),     DECADE(1000000),     DECADE(10000000),
    DECADE(100000000), DECADE(1000000000), DECADE(10000000000),
};
const uint64_t bd_row_bounds[BD_ROW_BOUNDS] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096};

static void observe(uint64_t *buckets, const uint64_t *bounds, size_t bound_count, uint64_t value)
{
    size_t bucket = 0;
    while (bucket < bound_count && value > bounds[bucket])
        bucket++;
    buckets[bucket]++;
}

uint64_t bd_stats_batch_size(size_t size_class)
{
    if (size_class <= BD_EXACT_BATCH_SIZES)
        return size_class;
    return (uint64_t)BD_EXACT_BATCH_SIZES << (size_class - BD_EXACT_BATCH_SIZES);
}

static size_t size_class_of(uint64_t rows)
{
    size_t size_class = BD_MIN(rows, BD_EXACT_BATCH_SIZES);
    while (size_class + 1 < BD_BATCH_SIZE_CLASSES && bd_stats_batch_size(size_class + 1) <= rows)
        size_class++;
    return size_class;
}

static void add(bd_duration *duration, uint64_t ns)
{
    duration->count++;
    duration->ns += ns;
}

static void add_compute(bd_compute_stats *compute, const bd_batch_times *times)
{
    add(&compute->input, times->stacked_ns - times->start_ns - times->stacked_paused_ns);
    add(&compute->infer, times->ran_ns - times->stacked_ns - times->ran_paused_ns);
    add(&compute->output, times->torn_ns - times->ran_ns);
}

static uint64_t epoch_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * BD_NS_PER_S + (uint64_t)now.tv_nsec) / BD_NS_PER_MS;
}

static void count_success(bd_stats *stats, uint64_t whole_ns, uint64_t waited_ns)
{
    add(&stats->success, whole_ns);
    add(&stats->queue, waited_ns);
    observe(stats->latency_buckets, bd_time_bounds_ns, BD_TIME_BOUNDS, whole_ns);
    observe(stats->queue_buckets, bd_time_bounds_ns, BD_TIME_BOUNDS, waited_ns);
}

void bd_stats_count_run(bd_stats *stats, bd_status status, uint64_t arrival_ns, const bd_batch_times *times)
{
    arrival_ns = BD_MIN(arrival_ns, times->start_ns);
    if (status != BD_OK) {
        add(&stats->fail, times->torn_ns - arrival_ns);
        stats->failures[status == BD_CANCELLED ? BD_FAILURE_CANCELLED : BD_FAILURE_BACKEND]++;
        return;
    }
    count_success(stats, times->torn_ns - arrival_ns,
                  times->start_ns - arrival_ns + bd_batch_paused_ns(times));
    add_compute(&stats->compute, times);
}

void bd_stats_count_cached(bd_stats *stats, uint64_t arrival_ns)
{
    count_success(stats, bd_now_ns() - arrival_ns, 0);
    stats->last_inference_ms = epoch_ms();
}

void bd_stats_count_batch(bd_stats *stats, const bd_batch *batch, const bd_batch_times *times)
{
    uint64_t answered = 0, rows = 0;
    for (const bd_request *member = batch->members; member; member = member->entry.next) {
        if (!member->fanout)
            bd_stats_count_run(stats, member->error.status, member->entry.arrival_ns, times);
        if (member->error.status == BD_OK) {
            answered++;
            rows += (uint64_t)member->entry.rows;
        }
    }
    stats->last_inference_ms = epoch_ms();
    if (answered == 0)
        return;
    stats->inference_count += rows;
    stats->execution_count++;
    observe(stats->row_buckets, bd_row_bounds, BD_ROW_BOUNDS, rows);
    add_compute(&stats->batches[size_class_of(rows)], times);
}

static bd_failure failure_of(bd_status status)
{
    switch (status) {
    case BD_OVERLOADED:
    case BD_TOO_LARGE:
    case BD_EXPIRED:
        return BD_FAILURE_REJECTED;
    case BD_CANCELLED:
        return BD_FAILURE_CANCELLED;
    default:
        return BD_FAILURE_OTHER;
    }
}

void bd_stats_count_drop(bd_stats *stats, bd_status status, uint64_t waited_ns)
{
    add(&stats->fail, waited_ns);
    stats->failures[failure_of(status)]++;
}
