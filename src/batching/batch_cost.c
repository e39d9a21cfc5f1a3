#include "batching/batch_cost.h"

#include <math.h>

#include "base/util.h"

/* By then the requests that cannot interrupt a batch have waited enough. */
static const double BATCH_NS = 150e6;

/* Merely reading a large model's weights can take that long, and costs as much as some 30 rows. A batch may
 * so always have this many, or each short text would pay for them alone. */
static const double AMORTISING_ROWS = 128;

/* A model that does little arithmetic for each byte is bound by memory, and has few weights to amortise,
 * so its batch should stay in cache. One that does a lot hides the traffic, and gains from more rows, until
 * they outweigh the weights that they share. */
static const double BATCH_BYTES_PER_INTENSITY = 64 << 10;
static const double LEAST_BATCH_BYTES = 1 << 20, MOST_BATCH_BYTES = 64 << 20;

/* Handing a batch to a worker and back costs about a twentieth of this. */
static const double TINY_NS = 250e3;

/* On one core a worker cannot run beside the loop, so only the wait of other sockets counts. */
static const double ONE_CORE_TINY_NS = 750e3;

/* The observers run where the batch did, and writing this much as text takes them a few milliseconds. */
static const size_t TINY_BYTES = 512 << 10;

static const double WORK_PER_REQUEST = 20e3;

/* A slow core, until a model has been timed. */
static const double DEFAULT_NS_PER_WORK = 0.05;

/* A GPU has no cache to stay in, and its launches take this long whatever the batch holds. */
static const double GPU_LAUNCH_NS = 1e6, GPU_BATCH_NS = 20e6, GPU_BATCH_BYTES = 512 << 20;
static const double GPU_DEFAULT_NS_PER_WORK = 1e-4;

/* How far the estimate moves towards each measurement. */
static const double CORRECTION = 0.25;

double bd_request_work(const bd_request *request)
{
    return request->work + WORK_PER_REQUEST;
}

void bd_batch_cost_add(bd_batch_cost *cost, const bd_request *request)
{
    cost->count++;
    cost->incomplete_count += !request->is_complete;
    cost->rows += request->entry.rows;
    cost->work += request->work;
    cost->input_bytes += request->entry.input_bytes;
    cost->peak_bytes += request->peak_bytes;
    cost->largest_bytes += request->largest_bytes;
}

void bd_batch_cost_remove(bd_batch_cost *cost, const bd_request *request)
{
    cost->count--;
    cost->incomplete_count -= !request->is_complete;
    cost->rows -= request->entry.rows;
    cost->work = cost->count ? fmax(cost->work - request->work, 0) : 0; /* rounding must not build up */
    cost->input_bytes -= request->entry.input_bytes;
    cost->peak_bytes -= request->peak_bytes;
    cost->largest_bytes -= request->largest_bytes;
}

size_t bd_batch_cost_run_bytes(const bd_batch_cost *cost)
{
    /* A lone request is its own stack; several are copied. */
    return cost->peak_bytes + (cost->count > 1 ? cost->input_bytes : 0);
}

static double total_work(const bd_batch_cost *cost)
{
    return cost->work + (double)cost->count * WORK_PER_REQUEST;
}

static double fixed_ns(const bd_speed_estimate *speed)
{
    return speed->is_offloaded ? GPU_LAUNCH_NS : 0;
}

double bd_speed_estimate_ns_per_work(const bd_speed_estimate *speed)
{
    double guess = speed->is_offloaded ? GPU_DEFAULT_NS_PER_WORK : DEFAULT_NS_PER_WORK;
    return speed->ns_per_work > 0 ? speed->ns_per_work : guess;
}

double bd_speed_estimate_work_ns(const bd_speed_estimate *speed, double work)
{
    return fixed_ns(speed) + work * bd_speed_estimate_ns_per_work(speed);
}

double bd_speed_estimate_predict_ns(const bd_speed_estimate *speed, const bd_batch_cost *cost)
{
    return bd_speed_estimate_work_ns(speed, total_work(cost));
}

void bd_speed_estimate_correct(bd_speed_estimate *speed, const bd_batch_cost *cost, uint64_t measured_ns)
{
    double took_ns = (double)BD_MAX(measured_ns, 1);
    double measured = fmax(took_ns - fixed_ns(speed), took_ns / 10) / total_work(cost);
    /* A geometric mean: one batch that lost its core for a while must not outweigh the rest. */
    double known = speed->ns_per_work;
    speed->ns_per_work = known > 0 ? known * pow(measured / known, CORRECTION) : measured;
}

bool bd_batch_cost_is_tiny(const bd_batch_cost *cost, const bd_speed_estimate *speed)
{
    return cost->incomplete_count == 0 && cost->input_bytes + cost->peak_bytes <= TINY_BYTES &&
           speed->ns_per_work > 0 &&
           bd_speed_estimate_predict_ns(speed, cost) <= (speed->has_one_core ? ONE_CORE_TINY_NS : TINY_NS);
}

static double share_of_bytes(const bd_batch_cost *cost, const bd_batch_policy *policy)
{
    double bytes = (double)bd_batch_cost_run_bytes(cost), intensity = cost->work / (bytes + 1);
    double most =
        policy->weight_bytes ? fmin((double)policy->weight_bytes, MOST_BATCH_BYTES) : MOST_BATCH_BYTES;
    return bytes / fmax(fmin(intensity * BATCH_BYTES_PER_INTENSITY, most), LEAST_BATCH_BYTES);
}

/* A value too large for the allocator's cache would cost every batch a stall of the whole device. */
static double share_of_gpu_bytes(const bd_batch_cost *cost)
{
    return fmax((double)bd_batch_cost_run_bytes(cost) / GPU_BATCH_BYTES,
                (double)cost->largest_bytes / ND_DEFAULT_BLOCK_BYTES);
}

double bd_batch_cost_fullness(const bd_batch_cost *cost, const bd_speed_estimate *speed,
                              const bd_batch_policy *policy, uint64_t timeout_ns)
{
    if (policy->mode != BD_MODE_BATCHED)
        return (double)cost->count;
    if (policy->max_batch_size > 0)
        return (double)cost->rows / (double)policy->max_batch_size;
    double ns = bd_speed_estimate_predict_ns(speed, cost) - fixed_ns(speed);
    double of_time = ns / (speed->is_offloaded ? GPU_BATCH_NS : BATCH_NS);
    if (policy->row_work > 0)
        of_time = fmin(of_time, cost->work / (AMORTISING_ROWS * policy->row_work));
    /* A request that arrives just after a batch starts must still be in time for the next. */
    if (timeout_ns)
        of_time = fmax(of_time, ns / ((double)timeout_ns / 2));
    double of_bytes = speed->is_offloaded ? share_of_gpu_bytes(cost) : share_of_bytes(cost, policy);
    return fmax(of_time, of_bytes);
}
