#include "serving/served_model/placement.h"

#include <inttypes.h>
#include <math.h>

#include "base/log.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "serving/served_model/warmup.h"

enum {
    MOST_SAMPLES = 3,
    LONGEST_EXTENT = 64, /* of the free axes of a made-up request */
    SHORTEST_EXTENT = 4,
    MOST_MEMBERS = 256,
    MOST_BYTES = 256 << 20,
    TIMED_RUNS = 3,
    LONGEST_TIMING_NS = 1000000000,
};

static const double MOST_WORK = 5e10;

/* Of an output's largest magnitude. TF32 and the 16-bit floats round to about 3 digits, and under int16 the
 * CPU's own answer may be off by TOLERANCE or a little more. */
static const double TOLERANCE = 1e-3, INT16_TOLERANCE = 3e-3, COARSE_TOLERANCE = 3e-2,
                    SMALLEST_DIFFERENCE = 1e-5;

typedef struct stack_list {
    nd_stack *items;
    size_t count;
} stack_list;

typedef struct gpu_check {
    const bd_signature *signature; /* the model's own */
    size_t count;
    stack_list inputs;
    stack_list expected; /* what the CPU gave */
    bd_error *errors;
} gpu_check;

typedef struct samples {
    bd_budget budget;
    bd_reservation memory;
    bd_infer items[MOST_SAMPLES];
    size_t count;
} samples;

static void stacks_release(stack_list *stacks)
{
    for (size_t i = 0; stacks->items && i < stacks->count; i++)
        nd_stack_release(&stacks->items[i]);
    free(stacks->items);
}
#define STACKS_AUTO __attribute__((cleanup(stacks_release))) stack_list

static bd_status stacks_init(stack_list *stacks, size_t count, bd_error *err)
{
    *stacks = (stack_list){calloc(count + 1, sizeof(nd_stack)), count};
    return stacks->items ? BD_OK : bd_no_memory(err);
}

static void samples_release(samples *all)
{
    for (size_t i = 0; i < MOST_SAMPLES; i++)
        bd_infer_release(&all->items[i]);
}

/* Made-up requests differ in size and in their floats, so that members that are mixed up show. */
static bd_status make_sample(const bd_served_model *served, const char *folder, int64_t extent, samples *all,
                             bd_error *err)
{
    size_t index = all->count;
    bd_infer *infer = &all->items[index];
    bool is_given = served->contract.config->n_model_warmup > 0;
    BD_TRY(is_given ? bd_warm_up_request(served, index, folder, &all->memory, infer, err)
                    : bd_served_model_sample(served, extent - (int64_t)index * extent / 4, infer, err));
    for (size_t i = 0; !is_given && i < infer->signature->input_count; i++)
        if ((ND_TYPE(infer->inputs[i].dtype) & ND_FLOATS) &&
            !bd_is_left_out(&infer->signature->inputs[i], &infer->inputs[i]))
            BD_TRY(nd_scalar(ND_DIV, &infer->inputs[i], (double)index + 1, &infer->inputs[i], ND_HOST(err)));
    all->count++;
    return bd_served_model_admit(served, infer, err);
}

static bd_status count_members(const bd_served_model *served, const samples *all, size_t *count,
                               bd_error *err)
{
    const bd_batch_policy *policy = &served->queueing.policy;
    const nd_array *first = all->items[0].inputs;
    bd_cost cost;
    BD_TRY(bd_model_estimate(served->model, first, &cost, err));
    double bytes = (double)cost.peak_bytes + 1, rows = 1, most = MOST_MEMBERS;
    for (size_t i = 0; i < served->contract.model->input_count; i++) {
        bytes += (double)nd_array_bytes(&first[i]);
        rows = i == 0 && first->shape.rank > 0 ? fmax((double)first->shape.dims[0], 1) : rows;
    }
    if (policy->max_batch_size)
        most = fmin(most, (double)policy->max_batch_size / rows);
    most = fmin(most, fmin(MOST_WORK / (cost.work + 1), MOST_BYTES / bytes));
    *count = policy->mode == BD_MODE_BATCHED ? (size_t)fmax(most, 1) : 1;
    return BD_OK;
}

static bd_status make_batch(gpu_check *check, const bd_served_model *served, const bd_load_options *options,
                            bool is_full, int64_t extent, bd_error *err)
{
    __attribute__((cleanup(samples_release)))
    samples all = {BD_BUDGET(options->request_bytes), {&all.budget}};
    size_t given = served->contract.config->n_model_warmup;
    while (all.count < (given ? BD_MIN(given, MOST_SAMPLES) : MOST_SAMPLES))
        BD_TRY(make_sample(served, options->manifest->folder, extent, &all, err));
    *check = (gpu_check){served->contract.model, all.count};
    if (is_full)
        BD_TRY(count_members(served, &all, &check->count, err));

    BD_TRY(stacks_init(&check->inputs, check->signature->input_count, err));
    check->errors = calloc(check->count, sizeof(bd_error));
    if (!check->errors)
        return bd_no_memory(err);
    for (size_t i = 0; i < check->signature->input_count; i++) {
        const nd_array *members[MOST_MEMBERS];
        for (size_t m = 0; m < check->count; m++)
            members[m] = &all.items[m % all.count].inputs[i];
        BD_TRY(nd_stack_join(members, check->count, &check->inputs.items[i], ND_HOST(err)));
    }
    return BD_OK;
}

static void release(gpu_check *check)
{
    stacks_release(&check->inputs);
    stacks_release(&check->expected);
    free(check->errors);
    *check = (gpu_check){0};
}

static bd_status run(const gpu_check *check, bd_model *model, stack_list *out, bd_error *err)
{
    BD_TRY(stacks_init(out, check->signature->output_count, err));
    bd_error *errors[MOST_MEMBERS];
    for (size_t m = 0; m < check->count; m++)
        errors[m] = &check->errors[m];
    bd_model_run(model, check->inputs.items, check->count, NULL, out->items, errors);
    for (size_t m = 0; m < check->count; m++)
        if (check->errors[m].status != BD_OK) {
            *err = check->errors[m];
            nd_device *device = bd_model_device(model);
            return device ? bd_error_prefix(err, "its warm-up fails on %s", nd_device_name(device))
                          : err->status;
        }
    return BD_OK;
}

/* Makes the batch and runs it on the CPU. It comes from the config's warm-up samples, or else from made-up
 * requests of unlike sizes. If `is_full`, there are as many as in a full batch that the CPU takes a second or
 * so for; otherwise each comes once. */
static bd_status run_on_cpu(gpu_check *check, const bd_served_model *served, const bd_load_options *options,
                            bool is_full, bd_error *err)
{
    /* Only a run tells that a request is too long for a table of positions. */
    for (int64_t extent = LONGEST_EXTENT; extent >= SHORTEST_EXTENT; extent /= 4) {
        release(check);
        if (make_batch(check, served, options, is_full, extent, err) == BD_OK &&
            run(check, served->model, &check->expected, err) == BD_OK)
            return BD_OK;
    }
    return bd_error_prefix(err,
                           "a GPU is checked with a warm-up, and config.pbtxt has no model_warmup that runs");
}

static double tolerance_of_products(nd_precision precision)
{
    if (nd_device_allows_tf32())
        return COARSE_TOLERANCE;
    if (precision == ND_PRECISION_FP32 || !nd_precision_is_available(precision))
        return TOLERANCE;
    return precision == ND_PRECISION_INT16 ? INT16_TOLERANCE : COARSE_TOLERANCE;
}

static double tolerance_for(nd_dtype dtype, const double *values, int64_t count, double share)
{
    bool is_narrow = dtype == ND_F16 || dtype == ND_BF16;
    if (!is_narrow && !(ND_TYPE(dtype) & ND_FLOATS))
        return 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(values[i]) ? fmax(largest, fabs(values[i])) : largest;
    return SMALLEST_DIFFERENCE + largest * (is_narrow ? COARSE_TOLERANCE : share);
}

static bd_status compare_member(const nd_stack *expected, const nd_stack *found, size_t m, double share,
                                bd_error *err)
{
    ND_AUTO cpu = nd_stack_member(expected, m);
    ND_AUTO gpu = nd_stack_member(found, m);
    if (!nd_shape_equal(&cpu.shape, &gpu.shape))
        return bd_fail(err, BD_INTERNAL, "its shape is %s, not %s", nd_shape_text(&gpu.shape).text,
                       nd_shape_text(&cpu.shape).text);
    ND_AUTO wide_cpu = {0};
    ND_AUTO wide_gpu = {0};
    BD_TRY(nd_converted(&cpu, ND_F64, &wide_cpu, ND_HOST(err)));
    BD_TRY(nd_converted(&gpu, ND_F64, &wide_gpu, ND_HOST(err)));
    const double *a = wide_cpu.data, *b = wide_gpu.data;
    double tolerance = tolerance_for(cpu.dtype, a, nd_count(&cpu), share);
    for (int64_t i = 0, count = nd_count(&cpu); i < count; i++)
        if (a[i] != b[i] && !(fabs(a[i] - b[i]) <= tolerance) && !(isnan(a[i]) && isnan(b[i])))
            return bd_fail(err, BD_INTERNAL, "element %" PRId64 " is %.9g, not %.9g", i, b[i], a[i]);
    return BD_OK;
}

static bd_status compare(const gpu_check *check, bd_model *on_device, bd_error *err)
{
    STACKS_AUTO found = {0};
    BD_TRY(run(check, on_device, &found, err));
    double share = tolerance_of_products(bd_model_precision(on_device));
    for (size_t i = 0; i < found.count; i++)
        for (size_t m = 0; m < check->count; m++)
            if (compare_member(&check->expected.items[i], &found.items[i], m, share, err) != BD_OK)
                return bd_error_prefix(err, "%s disagrees with the CPU on the warm-up's output \"%s\"",
                                       nd_device_name(bd_model_device(on_device)),
                                       check->signature->outputs[i].name);
    return BD_OK;
}

/* The best of a few runs. One has come before, so caches are warm and memory is at hand. */
static bd_status time_runs(const gpu_check *check, bd_model *model, uint64_t *best_ns, bd_error *err)
{
    *best_ns = UINT64_MAX;
    uint64_t first_ns = bd_now_ns();
    for (int i = 0; i < TIMED_RUNS && bd_now_ns() - first_ns < LONGEST_TIMING_NS; i++) {
        STACKS_AUTO ignored = {0};
        uint64_t started_ns = bd_now_ns();
        BD_TRY(run(check, model, &ignored, err));
        uint64_t elapsed_ns = bd_now_ns() - started_ns;
        *best_ns = BD_MIN(*best_ns, elapsed_ns);
    }
    return BD_OK;
}

static bd_status check_is_faster(const gpu_check *check, bd_model *model, bd_model *copy, bd_error *err)
{
    uint64_t cpu_ns, gpu_ns;
    BD_TRY(time_runs(check, model, &cpu_ns, err));
    BD_TRY(time_runs(check, copy, &gpu_ns, err));
    if (gpu_ns < cpu_ns)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "a batch of %zu takes %.3g ms there, and %.3g ms on %s", check->count,
                   (double)cpu_ns / 1e6, (double)gpu_ns / 1e6, nd_device_name(bd_model_device(copy)));
}

/* Moves the model if the answers to a warm-up batch agree and, if it `must_be_faster`, a full batch is faster
 * there. BD_UNSUPPORTED if it cannot run there or is slower, and BD_INTERNAL with the first value that is too
 * far off. */
static bd_status check_and_move(bd_served_model *served, nd_device *device, bool must_be_faster,
                                const bd_load_options *options, bd_error *err)
{
    BD_AUTO(bd_model) copy = NULL;
    __attribute__((cleanup(release))) gpu_check check = {0};
    BD_TRY(bd_model_check_device(served->model, err));
    BD_TRY(run_on_cpu(&check, served, options, must_be_faster, err));
    BD_TRY(bd_model_copy_to(served->model, options->file->path, device, &copy, err));
    BD_TRY(compare(&check, copy, err));
    if (must_be_faster)
        BD_TRY(check_is_faster(&check, served->model, copy, err));
    bd_model_trade_places(served->model, copy);
    return BD_OK;
}

/* Logs once, and not for every model. */
static void say_there_is_no_gpu(const bd_error *why)
{
    static atomic_flag is_said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_said))
        bd_log(BD_LOG_INFO, "device = auto takes the CPU: %s", why->message);
}

bd_status bd_served_model_place(bd_served_model *served, const bd_load_options *options, bd_error *err)
{
    uint64_t setting = bd_config_model_number(options->config, served->servable.name, BD_KEY_DEVICE);
    if (setting == BD_CONFIG_DEVICE_CPU)
        return BD_OK;
    bool is_auto = setting == BD_CONFIG_DEVICE_AUTO;
    int index = is_auto ? 0 : (int)(setting - BD_CONFIG_DEVICE_CUDA);
    nd_device *device = NULL;
    bd_status status = nd_device_open(index, &device, err);
    if (status != BD_OK && is_auto) {
        say_there_is_no_gpu(err);
        return BD_OK;
    }
    if (status == BD_OK)
        status = check_and_move(served, device, is_auto, options, err);
    nd_allocator_trim(); /* gives back the unused copy */

    if (status == BD_OK)
        bd_log(BD_LOG_INFO, "model \"%s\" runs on %s (%s)", served->servable.name, nd_device_name(device),
               nd_device_description(device));
    else if (is_auto)
        bd_log(status == BD_UNSUPPORTED ? BD_LOG_INFO : BD_LOG_WARNING, "model \"%s\" stays on the CPU: %s",
               served->servable.name, err->message);
    else
        return bd_error_prefix(err, "cannot run on cuda:%d", index);
    return BD_OK;
}
