#include "batching/load.h"

#include <math.h>

#include "base/util.h"
#include "core/allocator.h"

/* By then even large weights are amortised, and other models and urgent requests have waited enough. */
static const double BATCH_NS = 150e6;

/* A model that does little arithmetic for each byte is bound by memory, and has few weights to amortise,
 * so its batch should stay in cache. One that does a lot hides the traffic, and gains from more rows, until
 * they outweigh the weights that they share. */
static const double BATCH_BYTES_PER_INTENSITY = 64 << 10;
static const double LEAST_BATCH_BYTES = 1 << 20, MOST_BATCH_BYTES = 64 << 20;

/* Handing a batch to a worker and back costs about a twentieth of this. */
static const double TINY_NS = 250e3;

/* On one core that buys no overlap either, so only the wait of the loop's other sockets counts. */
static const double ONE_CORE_TINY_NS = 750e3;

/* The observers run where the batch did, and writing this much as text takes them a few milliseconds. */
static const size_t TINY_BYTES = 512 << 10;

/* Stacking, tearing and notifying one request, so that no request looks free. */
static const double WORK_PER_REQUEST = 20e3;

/* A slow core, until a model has been timed. */
static const double DEFAULT_NS_PER_WORK = 0.05;

/* A GPU has no cache to stay in, and its launches take this long whatever the batch holds. */
static const double GPU_LAUNCH_NS = 1e6, GPU_BATCH_NS = 20e6, GPU_BATCH_BYTES = 512 << 20;
static const double GPU_DEFAULT_NS_PER_WORK = 1e-4;

/* How far the pace moves towards each measurement. */
static const double CORRECTION = 0.25;

void bd_load_add(bd_load *load, const bd_request *request)
{
    load->count++;
    load->incomplete_count += !request->is_complete;
    load->rows += request->ticket.rows;
    load->work += request->work;
    load->input_bytes += request->ticket.input_bytes;
    load->peak_bytes += request->peak_bytes;
    load->largest_bytes += request->largest_bytes;
}

void bd_load_remove(bd_load *load, const bd_request *request)
{
    load->count--;
    load->incomplete_count -= !request->is_complete;
    load->rows -= request->ticket.rows;
    load->work = load->count ? fmax(load->work - request->work, 0) : 0; /* rounding must not build up */
    load->input_bytes -= request->ticket.input_bytes;
    load->peak_bytes -= request->peak_bytes;
    load->largest_bytes -= request->largest_bytes;
}

size_t bd_load_run_bytes(const bd_load *load)
{
    /* A lone request is its own stack; several are copied. */
    return load->peak_bytes + (load->count > 1 ? load->input_bytes : 0);
}

static double total_work(const bd_load *load)
{
    return load->work + (double)load->count * WORK_PER_REQUEST;
}

static double fixed_ns(const bd_pace *pace)
{
    return pace->is_offloaded ? GPU_LAUNCH_NS : 0;
}

double bd_pace_predict_ns(const bd_pace *pace, const bd_load *load)
{
    double guess = pace->is_offloaded ? GPU_DEFAULT_NS_PER_WORK : DEFAULT_NS_PER_WORK;
    return fixed_ns(pace) + total_work(load) * (pace->ns_per_work > 0 ? pace->ns_per_work : guess);
}

void bd_pace_correct(bd_pace *pace, const bd_load *load, uint64_t measured_ns)
{
    double took_ns = (double)BD_MAX(measured_ns, 1);
    double measured = fmax(took_ns - fixed_ns(pace), took_ns / 10) / total_work(load);
    /* A geometric mean: one batch that lost its core for a while must not outweigh the rest. */
    double known = pace->ns_per_work;
    pace->ns_per_work = known > 0 ? known * pow(measured / known, CORRECTION) : measured;
}

bool bd_load_is_tiny(const bd_load *load, const bd_pace *pace)
{
    return load->incomplete_count == 0 && load->input_bytes + load->peak_bytes <= TINY_BYTES &&
           pace->ns_per_work > 0 &&
           bd_pace_predict_ns(pace, load) <= (pace->has_one_core ? ONE_CORE_TINY_NS : TINY_NS);
}

static double share_of_bytes(const bd_load *load, const bd_batch_policy *policy)
{
    double bytes = (double)bd_load_run_bytes(load), intensity = load->work / (bytes + 1);
    double most =
        policy->weight_bytes ? fmin((double)policy->weight_bytes, MOST_BATCH_BYTES) : MOST_BATCH_BYTES;
    return bytes / fmax(fmin(intensity * BATCH_BYTES_PER_INTENSITY, most), LEAST_BATCH_BYTES);
}

/* A value too large for the allocator's cache would cost every batch a stall of the whole device. */
static double share_of_gpu_bytes(const bd_load *load)
{
    return fmax((double)bd_load_run_bytes(load) / GPU_BATCH_BYTES,
                (double)load->largest_bytes / ND_DEFAULT_BLOCK_BYTES);
}

double bd_load_fullness(const bd_load *load, const bd_pace *pace, const bd_batch_policy *policy,
                        uint64_t timeout_ns)
{
    if (policy->mode != BD_MODE_BATCHED)
        return (double)load->count;
    if (policy->max_batch_size > 0)
        return (double)load->rows / (double)policy->max_batch_size;
    /* A request that arrives just after a batch starts must still be in time for the next. */
    double limit_ns = pace->is_offloaded ? GPU_BATCH_NS : BATCH_NS;
    if (timeout_ns)
        limit_ns = fmin(limit_ns, (double)timeout_ns / 2);
    double of_bytes = pace->is_offloaded ? share_of_gpu_bytes(load) : share_of_bytes(load, policy);
    return fmax((bd_pace_predict_ns(pace, load) - fixed_ns(pace)) / limit_ns, of_bytes);
}
