#include "serving/model/placement.h"

#include "base/clock.h"
#include "base/log.h"
#include "serving/model/gpu_check.h"

enum {
    TIMED_RUNS = 3,
};

static const uint64_t LONGEST_TIMING_NS = 1000000000;

/* The best of a few runs. One has come before, so caches are warm and memory is at hand. */
static bd_status time_runs(const bd_gpu_check *check, bd_model *model, uint64_t *best_ns, bd_error *err)
{
    *best_ns = UINT64_MAX;
    uint64_t first_ns = bd_now_ns();
    for (int run = 0; run < TIMED_RUNS && bd_now_ns() - first_ns < LONGEST_TIMING_NS; run++) {
        uint64_t started_ns = bd_now_ns();
        BD_TRY(bd_gpu_check_run(check, model, err));
        uint64_t elapsed_ns = bd_now_ns() - started_ns;
        *best_ns = BD_MIN(*best_ns, elapsed_ns);
    }
    return BD_OK;
}

static bd_status check_is_faster(const bd_gpu_check *check, bd_model *model, bd_model *copy, bd_error *err)
{
    uint64_t cpu_ns, gpu_ns;
    BD_TRY(time_runs(check, model, &cpu_ns, err));
    BD_TRY(time_runs(check, copy, &gpu_ns, err));
    if (gpu_ns < cpu_ns)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "a batch of %zu takes %.3g ms there, and %.3g ms on %s", check->count,
                   (double)cpu_ns / 1e6, (double)gpu_ns / 1e6, nd_device_name(bd_model_device(copy)));
}

static bd_status move_to(nd_device *device, bool is_auto, bd_served_model *served,
                         const bd_load_options *options, bd_error *err)
{
    BD_AUTO(bd_model) copy = NULL;
    BD_AUTO_GPU_CHECK check = {0};
    BD_TRY(bd_model_check_device(served->model, err));
    BD_TRY(
        bd_gpu_check_init(&check, served, options->manifest->folder, options->request_bytes, is_auto, err));
    BD_TRY(bd_model_copy_to(served->model, options->file->path, device, &copy, err));
    BD_TRY(bd_gpu_check_compare(&check, copy, err));
    if (is_auto)
        BD_TRY(check_is_faster(&check, served->model, copy, err));
    bd_model_trade_places(served->model, copy);
    return BD_OK;
}

/* It is the same for every model, and most machines have none. */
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
        status = move_to(device, is_auto, served, options, err);
    nd_allocator_trim(); /* of the copy that lost */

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
