/* tests/gpu/emulation/machine.h: what the parts of the emulation share. One lock covers all of it, running
 * kernels included. */
#pragma once

#include <cuda_runtime.h>
#include <mutex>

#include "emulation/control.h"

namespace emulation
{
constexpr int MAX_DEVICES = 8;

struct Settings {
    int64_t devices = 1, capability = 90, memory = 8LL << 30;
    int64_t fail_alloc = 0, lose_after = 0, lost = 0, wrong = 0, delay_us = 0;
};

struct Device {
    int64_t bytes;
    bool is_lost;
};

extern Settings settings;
extern emulation_counts counts;
extern Device devices[MAX_DEVICES];
extern thread_local int current_device;
extern int running_device; /* whose work is being done */

std::unique_lock<std::mutex> enter();
[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

void read_control_file();
void write_report_file();

/* Records a failure for cudaGetLastError. */
cudaError_t answer(cudaError_t status);

/* What any call on the device answers. */
cudaError_t health(int device);

bool is_lost(int device);

int device_of(cudaStream_t stream);
bool others_are_busy(cudaStream_t stream);
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/* The same for a kernel or a product, which the faults of control.h act on. */
cudaError_t enqueue_launch(cudaStream_t stream, std::function<void()> work);

void finish_stream(cudaStream_t stream);
void finish_device(int device);
} // namespace emulation
