#include "serving/model/placement.h"

#include "base/log.h"
#include "serving/model/gpu_check.h"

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
        status = bd_gpu_check_and_move(served, device, is_auto, options, err);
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
