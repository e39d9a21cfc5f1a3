#include "serving/service.h"

#include "base/log.h"
#include "core/ops/blas.h"
#include "core/profiler/record.h"
#include "core/simd/isa.h"
#include "core/threads/workers.h"
#include "serving/loader/loader.h"

static bd_status start_engine(const bd_config *config, bd_error *err)
{
    uint64_t isa = bd_config_number(config, BD_KEY_ISA), threads = bd_config_number(config, BD_KEY_THREADS);
    BD_TRY(nd_isa_cap(isa ? nd_isa_name((nd_isa)(isa - 1)) : "auto", err));
    nd_allocator_set_model((nd_allocation)bd_config_number(config, BD_KEY_ALLOCATION));
    nd_device_configure(&(nd_device_options){
        .allows_tf32 = bd_config_allows_tf32(config),
        .debug = bd_config_number(config, BD_KEY_DEBUG),
        .verbose = bd_config_number(config, BD_KEY_VERBOSE),
    });
    return nd_workers_start(threads ? (int)threads : nd_workers_default_count(), err);
}

static void mention_unused_gpu(const bd_config *config)
{
    bool is_chosen = config->settings[BD_KEY_DEVICE].line != BD_FROM_DEFAULT || nd_device_next(NULL);
    if (!is_chosen && nd_device_is_present())
        bd_log(BD_LOG_INFO, "there is an NVIDIA GPU, which no model uses; to use it, set device = cuda or "
                            "device = auto in [engine]");
}

static void wake_callers(BD_UNUSED void *context)
{
    bd_calls_wake();
}

bd_status bd_service_start(bd_service *service, const bd_config *config, bd_server_hooks hooks, bd_error *err)
{
    *service = (bd_service){.budget = BD_BUDGET(0),
                            .publisher = {hooks, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER},
                            .demands = BD_DEMANDS,
                            .sequences = BD_SEQUENCES(&service->budget),
                            .scanner.lock = PTHREAD_MUTEX_INITIALIZER};
    bd_scheduler_options scheduling = {.budget = &service->budget, .after_observers = wake_callers};
    BD_TRY(start_engine(config, err));
    if (bd_config_number(config, BD_KEY_ALLOW_SHARED_MEMORY))
        BD_TRY(bd_regions_new(&service->regions, err));
    BD_TRY(bd_scheduler_new(&scheduling, &service->scheduler, err));
    bd_loader_options loading = {&service->publisher, service->scheduler, &service->budget,
                                 &service->demands};
    BD_TRY(bd_loader_new(&loading, config, &service->loader, err));

    /* Only now, so that the weights are left out of the budget and loading is left out of the profile. */
    bd_memory_size_budget(&service->budget, config);
    nd_allocator_share(&service->budget.usage);
    nd_profiler_set_mode((nd_profiler_mode)bd_config_number(config, BD_KEY_PROFILER));
    bd_log(BD_LOG_INFO, "engine: %s kernels, OpenBLAS for %s, %d thread%s, %.1f MiB for work in flight",
           nd_isa_name(nd_isa_current()), nd_blas_core_name(), nd_workers_count(),
           nd_workers_count() == 1 ? "" : "s", (double)service->budget.usage.limit / 0x1p20);
    mention_unused_gpu(config);
    return BD_OK;
}

bd_status bd_service_check_models(const bd_service *service, const bd_config *config, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {.is_quiet = true};
    BD_TRY(bd_catalog_scan(&catalog, config, err));
    bd_model_counts counts = ((const bd_repository *)service->publisher.latest)->counts;
    size_t down = counts.states[BD_MODEL_FAILED];
    size_t skipped = counts.skipped + catalog.skipped_count, all = bd_models_usable(&counts) + down + skipped;
    if (down && skipped)
        return bd_fail(err, BD_INVALID, "%zu of %zu models failed to load, and %zu would be skipped", down,
                       all, skipped);
    if (down)
        return bd_fail(err, BD_INVALID, "%zu of %zu models failed to load", down, all);
    if (skipped)
        return bd_fail(err, BD_INVALID, "%zu of %zu models would be skipped", skipped, all);
    if (catalog.empty_repository)
        return bd_fail(
            err, BD_NOT_FOUND,
            "%s: it holds no model; expected NAME.onnx, NAME/model.onnx or NAME/VERSION/model.onnx",
            catalog.empty_repository);
    return BD_OK;
}

void bd_engine_reconfigure(const bd_config *old, const bd_config *fresh)
{
    bd_log_set_level((bd_log_level)bd_config_number(fresh, BD_KEY_LOG_LEVEL));
    if (bd_config_differs(old, fresh, BD_KEY_ALLOCATION))
        nd_allocator_set_model((nd_allocation)bd_config_number(fresh, BD_KEY_ALLOCATION));
    /* Otherwise a mode that a request has set stays. */
    if (bd_config_differs(old, fresh, BD_KEY_PROFILER))
        nd_profiler_set_mode((nd_profiler_mode)bd_config_number(fresh, BD_KEY_PROFILER));
}

bool bd_service_is_busy(bd_service *service)
{
    return bd_loader_is_busy(service->loader) || bd_directory_scanner_is_stuck(&service->scanner);
}

void bd_service_stop(bd_service *service)
{
    bd_sequences_stop(&service->sequences);
    bd_loader_free(BD_TAKE(service->loader));
    bd_publisher_release(&service->publisher);
    bd_scheduler_free(BD_TAKE(service->scheduler));
    bd_regions_free(BD_TAKE(service->regions));
    nd_workers_stop();
    nd_allocator_share(NULL);
}
