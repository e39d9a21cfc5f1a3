/* Finds and loads the module, and opens its devices. */
#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/program.h"
#include "base/util.h"
#include "core/device/state.h"

#define MODULE_FILE "libbatchd-cuda.so"

nd_device_options nd_device_settings;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const nd_backend *backend;
static int device_count;
static bd_error refusal; /* why there is no backend; asking again would not help */
static nd_device *_Atomic devices;

static bd_status allocate_for_module(nd_stream *stream, size_t bytes, nd_buffer **block, void **address,
                                     bd_error *err)
{
    BD_TRY(nd_heap_allocate(stream, false, bytes, block, err));
    *address = nd_raw_address((*block)->data);
    return BD_OK;
}

static bd_status stage_for_module(nd_stream *stream, const void *host, size_t bytes, void **address,
                                  bd_error *err)
{
    BD_TRY(nd_stream_stage(stream, host, bytes, address, err));
    return nd_stream_send_staged(stream, err);
}

BD_PRINTF(1, 2) static void log_for_module(const char *format, ...)
{
    char line[BD_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    bd_log(BD_LOG_INFO, "%s", line);
}

/* Beside the program, as it is installed or as it is built. */
static bd_status find_module(char path[PATH_MAX], bd_error *err)
{
    static const char *const places[] = {"../lib/batchd/" MODULE_FILE, "src/gpu/" MODULE_FILE};
    char program[PATH_MAX];
    char *slash = bd_program_path(program) ? strrchr(program, '/') : NULL;
    for (size_t i = 0; slash && i < BD_COUNT(places); i++)
        if (snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - program), program, places[i]) < PATH_MAX &&
            access(path, F_OK) == 0)
            return BD_OK;
    return bd_fail(err, BD_NOT_FOUND, "the CUDA module, " MODULE_FILE ", is not installed");
}

/* It is never unloaded: CUDA's threads run its code until the process ends. */
static bd_status load_module(bd_error *err)
{
    static const nd_core core = {allocate_for_module, nd_buffer_release, stage_for_module, bd_error_set,
                                 log_for_module};
    char found[PATH_MAX];
    const char *path = secure_getenv(ND_MODULE_VARIABLE);
    if (!path || !*path) {
        BD_TRY(find_module(found, err));
        path = found;
        /* The module brings in cuBLAS, which takes 170 MB and 0.2 s even where it is of no use. */
        if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL))
            return bd_fail(err, BD_UNSUPPORTED, "there is no NVIDIA driver: %s", dlerror());
    }
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    nd_backend_entry *entry = module ? (nd_backend_entry *)dlsym(module, ND_BACKEND_ENTRY) : NULL;
    if (!entry)
        return bd_fail(err, BD_UNAVAILABLE, "the CUDA module cannot be loaded: %s", dlerror());
    const nd_backend *table = entry(ND_BACKEND_VERSION, &core);
    if (!table)
        return bd_fail(err, BD_UNAVAILABLE, "the CUDA module %s is from another version of batchd", path);
    BD_TRY(table->count_devices(&device_count, err));
    backend = table;
    nd_cache_settings.trim_devices = nd_heaps_trim;
    return BD_OK;
}

static bd_status open_device(int index, nd_device **out, bd_error *err)
{
    if (!backend && (refusal.status != BD_OK || load_module(&refusal) != BD_OK)) {
        *err = refusal;
        return refusal.status;
    }
    for (*out = devices; *out; *out = (*out)->next)
        if ((*out)->index == index)
            return BD_OK;
    if (index < 0 || index >= device_count)
        return bd_fail(err, BD_UNAVAILABLE, "there is no cuda:%d; the last GPU is cuda:%d", index,
                       device_count - 1);

    BD_AUTO_FREE nd_device *device = malloc(sizeof *device);
    if (!device)
        return bd_no_memory(err);
    *device = (nd_device){backend, index, .next = devices, .lock = PTHREAD_MUTEX_INITIALIZER};
    snprintf(device->name, sizeof device->name, "cuda:%d", index);
    BD_TRY(backend->open_device(index, device->description, err));
    devices = *out = BD_TAKE(device);
    return BD_OK;
}

bd_status nd_device_open(int index, nd_device **out, bd_error *err)
{
    pthread_mutex_lock(&lock);
    bd_status status = open_device(index, out, err);
    pthread_mutex_unlock(&lock);
    return status;
}

bool nd_device_is_present(void)
{
    return access("/dev/nvidiactl", F_OK) == 0;
}

nd_device *nd_device_next(const nd_device *device)
{
    return device ? device->next : devices;
}

void nd_device_configure(const nd_device_options *options)
{
    nd_device_settings = *options;
}

bool nd_device_allows_tf32(void)
{
    return nd_device_settings.allows_tf32;
}

const char *nd_device_name(const nd_device *device)
{
    return device->name;
}

const char *nd_device_description(const nd_device *device)
{
    return device->description;
}

const char *nd_device_loss(const nd_device *device)
{
    return device->loss;
}

bd_status nd_device_check(nd_device *device, bd_status status, bd_error *err)
{
    if (status != BD_UNAVAILABLE)
        return status;
    if (strncmp(err->message, device->name, strlen(device->name)) != 0)
        bd_error_prefix(err, "%s is lost", device->name);
    if (atomic_exchange(&device->is_lost, true))
        return status;
    device->first_failure = *err;
    device->loss = device->first_failure.message;
    bd_log(BD_LOG_ERROR, "%s; batchd must be restarted to use it again", err->message);
    return status;
}
