/* tests/gpu/emulation/devices.cpp: the devices, their errors, and the settings. */
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "emulation/machine.h"

namespace emulation
{
Settings settings;
emulation_counts counts;
Device devices[MAX_DEVICES];
thread_local int current_device;
int running_device;

static thread_local cudaError_t last_error;

static char report_path[4096], control_path[4096];

void fault(const char *format, ...) // NOLINT(cert-dcl50-cpp): so that the compiler checks the format
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "emulation: %s\n", message);
    abort();
}

static int64_t &setting_named(const std::string &name)
{
    const std::pair<const char *, int64_t &> all[] = {
        {"devices", settings.devices},       {"capability", settings.capability}, {"memory", settings.memory},
        {"fail_alloc", settings.fail_alloc}, {"lose_after", settings.lose_after}, {"lost", settings.lost},
        {"wrong", settings.wrong},           {"delay_us", settings.delay_us},
    };
    for (const auto &[known, value] : all)
        if (name == known)
            return value;
    fault("there is no setting '%s'", name.c_str());
}

static bool apply(const char *text)
{
    std::istringstream items(text ? text : "");
    for (std::string name, value; getline(items, name, '=') && getline(items, value, ',');)
        if (name == "report" || name == "control")
            snprintf(name == "report" ? report_path : control_path, sizeof report_path, "%s", value.c_str());
        else
            setting_named(name) = std::stoll(value);
    if (settings.devices > MAX_DEVICES)
        fault("there can be %d devices at most", MAX_DEVICES);
    return true;
}

void read_control_file()
{
    static size_t applied;
    std::string line;
    if (!*control_path || !getline(std::ifstream(control_path), line) ||
        std::hash<std::string>()(line) == applied)
        return;
    applied = std::hash<std::string>()(line);
    apply(line.c_str());
}

/* By way of another name, so that a reader never sees half of it. */
void write_report_file()
{
    if (!*report_path)
        return;
    std::string text, draft = std::string(report_path) + ".new";
#define REPORT(name)                                                                                         \
    text += (text.empty() ? "{\"" #name "\": " : ", \"" #name "\": ") + std::to_string(counts.name);
    EMULATION_COUNTS(REPORT)
    if (!(std::ofstream(draft) << text << "}" << std::endl) || rename(draft.c_str(), report_path) != 0)
        fault("cannot write %s", report_path);
}

std::unique_lock<std::mutex> enter()
{
    static std::mutex lock;
    [[maybe_unused]] static bool has_settings = apply(getenv("BATCHD_EMULATION"));
    return std::unique_lock(lock);
}

cudaError_t answer(cudaError_t status)
{
    if (status != cudaSuccess && status != cudaErrorNotReady)
        last_error = status;
    return status;
}

bool is_lost(int device)
{
    return settings.lost || devices[device].is_lost;
}

cudaError_t health(int device)
{
    return answer(is_lost(device) ? cudaErrorECCUncorrectable : cudaSuccess);
}

static cudaError_t check_ordinal(int device)
{
    if (settings.devices == 0)
        return answer(cudaErrorNoDevice);
    return answer(device >= 0 && device < settings.devices ? cudaSuccess : cudaErrorInvalidDevice);
}
} // namespace emulation

using namespace emulation;

__attribute__((visibility("default"))) emulation_counts emulation_count(void)
{
    auto held = enter();
    return counts;
}

__attribute__((visibility("default"))) void emulation_set(const char *text)
{
    auto held = enter();
    apply(text);
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorECCUncorrectable:
        return "uncorrectable ECC error encountered";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    default:
        return "invalid argument";
    }
}

cudaError_t cudaGetLastError()
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    auto held = enter();
    if (settings.devices > 0)
        *count = (int)settings.devices;
    return check_ordinal(0);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    auto held = enter();
    *properties = {"CUDA emulation", (size_t)settings.memory, (int)settings.capability / 10,
                   (int)settings.capability % 10};
    return check_ordinal(device);
}

/* There are few multiprocessors, so that small tests meet what large inputs meet on a real device. */
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int device)
{
    auto held = enter();
    *value = 2;
    return check_ordinal(device);
}

cudaError_t cudaDeviceSynchronize()
{
    auto held = enter();
    finish_device(current_device);
    return health(current_device);
}

cudaError_t cudaSetDevice(int device)
{
    auto held = enter();
    cudaError_t status = check_ordinal(device);
    if (status == cudaSuccess)
        current_device = device;
    return status;
}
