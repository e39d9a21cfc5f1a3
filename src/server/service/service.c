#include "server/service/service.h"

#include "base/log.h"
#include "core/device/device.h"
#include "core/memory/allocator.h"
#include "core/nn/bf16.h"
#include "core/ops/blas.h"
#include "core/profiler/record.h"
#include "core/simd/isa.h"
#include "core/threads/workers.h"
#include "server/service/memory.h"

#define MOST_REQUEST_BYTES ((size_t)2 << 30)

enum {
    SHAPE_CACHE_PARTS = 32 /* of max_memory, which all models' shape caches may hold beside it */
};

static bd_status start_engine(const bd_config *config, bd_error *err)
{
    uint64_t isa = bd_config_number(config, BD_KEY_ISA), threads = bd_config_number(config, BD_KEY_THREADS);
    BD_TRY(nd_isa_cap(isa ? nd_isa_name((nd_isa)(isa - 1)) : "auto", err));
    nd_allocator_set_model((nd_allocation)bd_config_number(config, BD_KEY_ALLOCATION));
    uint64_t precision = bd_config_number(config, BD_KEY_PRECISION);
    nd_bf16_allow(precision == BD_CONFIG_PRECISION_BF16);
    if (precision == BD_CONFIG_PRECISION_BF16 && !nd_bf16_is_used())
        bd_log(BD_LOG_WARNING, "precision = bf16 needs the avx512 kernels on a CPU with AVX-512 BF16; "
                               "this CPU's products stay float32");
    nd_device_configure(&(nd_device_options){
        .allows_tf32 = precision != BD_CONFIG_PRECISION_FP32,
        .debug = bd_config_number(config, BD_KEY_DEBUG),
        .verbose = bd_config_number(config, BD_KEY_VERBOSE),
    });
    return nd_workers_start(threads ? (int)threads : nd_workers_default_count(), err);
}

static bd_version_options loading_options(const bd_service *service)
{
    size_t bytes = bd_config_number(service->config, BD_KEY_MAX_MEMORY);
    return (bd_version_options){.config = service->config,
                                .scheduler = service->scheduler,
                                .request_bytes =
                                    BD_MIN(bytes ? bytes : service->auto_request_bytes, MOST_REQUEST_BYTES)};
}

void bd_service_measure_memory(bd_service *service)
{
    nd_allocator_trim();
    size_t spare = bd_memory_for_work() + service->budget.usage.used / 2,
           bytes = bd_config_number(service->config, BD_KEY_MAX_MEMORY);
    service->budget.usage.limit = bytes ? bytes : spare;
    bd_shape_caches_set_limit(service->budget.usage.limit / SHAPE_CACHE_PARTS);
    nd_allocator_set_caps(BD_MIN(spare / 2, ND_DEFAULT_CACHE_BYTES), ND_DEFAULT_BLOCK_BYTES);
}

static void mention_unused_gpu(const bd_config *config)
{
    bool is_chosen = config->settings[BD_KEY_DEVICE].line != BD_FROM_DEFAULT || nd_device_next(NULL);
    if (!is_chosen && nd_device_is_present())
        bd_log(BD_LOG_INFO, "there is an NVIDIA GPU, which no model uses; to use it, set device = cuda or "
                            "device = auto in [engine]");
}

static void wake_loop(void *service)
{
    uv_async_send(&((bd_service *)service)->wake);
}

bd_status bd_service_start(bd_service *service, const bd_config *config, uv_loop_t *loop,
                           bd_supervisor *supervisor, bd_error *err)
{
    *service = (bd_service){
        .config = bd_config_ref(config),
        .supervisor = supervisor,
        .budget = BD_BUDGET(0),
        .max_request_size = bd_config_number(config, BD_KEY_MAX_REQUEST_SIZE),
    };
    /* Waking is enough: the loop settles calls before it sleeps again. */
    int result = uv_async_init(loop, &service->wake, NULL);
    if (result < 0)
        return bd_fail(err, BD_INTERNAL, "cannot set up the event loop: %s", uv_strerror(result));
    service->loop = loop;
    bd_sweeper_init(&service->sweeper, loop);

    bd_scheduler_options options = {
        .budget = &service->budget, .after_observers = wake_loop, .context = service};
    BD_TRY(start_engine(config, err));
    BD_TRY(bd_scheduler_new(&options, &service->scheduler, err));
    service->auto_request_bytes = bd_memory_for_work();
    bd_version_options loading = loading_options(service);
    BD_TRY(bd_loader_start(&service->repository, &loading, loop, supervisor, &service->loader, err));

    /* Only now, so that the weights are left out of the budget and loading is left out of the profile. */
    bd_service_measure_memory(service);
    nd_allocator_share(&service->budget.usage);
    nd_profiler_set_mode((nd_profiler_mode)bd_config_number(config, BD_KEY_PROFILER));
    bd_log(BD_LOG_INFO, "engine: %s kernels, OpenBLAS for %s, %d thread%s, %.1f MiB for work in flight",
           nd_isa_name(nd_isa_current()), nd_blas_core_name(), nd_workers_count(),
           nd_workers_count() == 1 ? "" : "s", (double)service->budget.usage.limit / 0x1p20);
    mention_unused_gpu(config);
    return BD_OK;
}

void bd_service_configure(bd_service *service, const bd_config *config)
{
    const bd_config *old = service->config;
    service->config = bd_config_ref(config);
    service->max_request_size = bd_config_number(config, BD_KEY_MAX_REQUEST_SIZE);
    bd_log_set_level((bd_log_level)bd_config_number(config, BD_KEY_LOG_LEVEL));
    if (bd_config_differs(old, config, BD_KEY_MAX_MEMORY))
        bd_service_measure_memory(service);
    if (bd_config_differs(old, config, BD_KEY_ALLOCATION))
        nd_allocator_set_model((nd_allocation)bd_config_number(config, BD_KEY_ALLOCATION));
    /* Otherwise a mode that a request has set stays. */
    if (bd_config_differs(old, config, BD_KEY_PROFILER))
        nd_profiler_set_mode((nd_profiler_mode)bd_config_number(config, BD_KEY_PROFILER));
    bd_config_unref((bd_config *)old);
}

void bd_service_refresh(bd_service *service, bd_loader_done *done, void *context)
{
    bd_version_options options = loading_options(service);
    bd_loader_refresh(service->loader, &options, done, context);
}

bool bd_service_is_busy(bd_service *service)
{
    return bd_loader_is_busy(service->loader) || !bd_glance_collect(&service->stuck_glance);
}

void bd_service_stop(bd_service *service)
{
    bd_loader_free(BD_TAKE(service->loader));
    bd_repository_release(&service->repository);
    bd_scheduler_free(BD_TAKE(service->scheduler));
    nd_workers_stop();
    bd_config_unref((bd_config *)BD_TAKE(service->config));
    nd_allocator_share(NULL);
    if (!BD_TAKE(service->loop))
        return;
    uv_close((uv_handle_t *)&service->wake, NULL);
    bd_sweeper_close(&service->sweeper);
}

/* A GPU that was lost while it was only being tried takes nothing away. */
static const char *find_device_loss(const bd_repository *repository)
{
    if (!nd_device_next(NULL))
        return NULL;
    for (size_t i = 0; i < repository->count; i++) {
        const bd_versions *versions = &repository->entries[i].versions;
        for (size_t j = 0; j < versions->count; j++) {
            const nd_device *device = bd_model_device(versions->items[j]->model);
            if (device && nd_device_loss(device))
                return nd_device_loss(device);
        }
    }
    return NULL;
}

bd_status bd_service_check_live(const bd_service *service, bd_error *err)
{
    const char *loss = find_device_loss(&service->repository);
    return loss ? bd_fail(err, BD_UNAVAILABLE, "batchd needs a restart, as it has lost a GPU: %s", loss)
                : BD_OK;
}

bd_status bd_service_check_ready(const bd_service *service, bd_error *err)
{
    BD_TRY(bd_service_check_live(service, err));
    if (service->is_stopping)
        return bd_fail(err, BD_UNAVAILABLE, "the server is shutting down");
    const bd_repository *repository = &service->repository;
    for (size_t i = 0; bd_config_number(service->config, BD_KEY_STRICT_READINESS) && i < repository->count;
         i++)
        if (repository->entries[i].is_down_since_start)
            return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load", repository->entries[i].name);
    return BD_OK;
}

bd_status bd_service_check_control(const bd_service *service, bd_error *err)
{
    if (bd_config_number(service->config, BD_KEY_ALLOW_CONTROL))
        return BD_OK;
    return bd_fail(err, BD_FORBIDDEN,
                   "this changes the server's state, which needs allow_control = true in [server]");
}
