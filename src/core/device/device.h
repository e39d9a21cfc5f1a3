/* src/core/device/device.h: running ops on a GPU.
 *
 * A thread that has entered a device has a stream there. Until it leaves, its new arrays are made on the
 * device, and its ops are queued on the stream, in order. An operand on the host is uploaded for the op, and
 * an output on the host is waited for, so nd_copy is also how arrays come and go. Only a thread that has
 * entered an array's device may pass it to an op.
 *
 * The device has the ops of core/ops, but for strings and products of integers; the three nd_take ops and
 * nd_remap; and core/nn, but for quantised products, rnn and resize. */
#pragma once

#include "core/array/stack.h"
#include "core/device/backend.h"
#include "core/memory/allocator.h"

typedef struct nd_device nd_device;
typedef struct nd_stream nd_stream;

/* Names the module's file, in place of the places where it is looked for. */
#define ND_MODULE_VARIABLE "BATCHD_CUDA_MODULE"

/* Before any device is entered. */
void nd_device_configure(const nd_device_options *options);

/* Loads the module on the first call. Devices live as long as the process. Fails with BD_NOT_FOUND if no
 * module is installed, and otherwise with the reason. Safe from any thread. */
BD_MUST_USE bd_status nd_device_open(int index, nd_device **out, bd_error *err);

/* Whether the process can see an NVIDIA GPU. It loads no driver, so it does not tell whether that is usable.
 */
bool nd_device_is_present(void);

/* Walks the devices that have been opened: the first for NULL, and NULL after the last. */
nd_device *nd_device_next(const nd_device *device);

/* As in "cuda:0", and as in "NVIDIA H100, 80 GiB". */
const char *nd_device_name(const nd_device *device);
const char *nd_device_description(const nd_device *device);

/* Whether products of float32 may round their operands to TF32. */
bool nd_device_allows_tf32(void);

/* Of its memory and the pinned host memory that serves it, together. */
nd_allocator_stats nd_device_read_stats(nd_device *device);

/* NULL, or why it stopped working. Only a new process can use it again. Cheap, from any thread. */
const char *nd_device_loss(const nd_device *device);

BD_MUST_USE bd_status nd_device_enter(nd_device *device, bd_error *err);

/* Both wait for the stream's work, and report the first failure since the last of them. An op may return
 * BD_OK before its work fails; later ops then fail too, until it has been reported here. */
BD_MUST_USE bd_status nd_device_wait(bd_error *err);
BD_MUST_USE bd_status nd_device_leave(bd_error *err);

/* The stream that this thread's ops go to. NULL on the host. */
extern _Thread_local nd_stream *nd_active_stream;

static inline bool nd_device_is_active(void)
{
    return __builtin_expect(nd_active_stream != NULL, 0);
}

/* `ND_ON_HOST;` gives arrays and ops back to the host until the end of the block. Weights that core/nn packs
 * still go to the device. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define ND_ON_HOST __attribute__((cleanup(nd_device_resume), unused)) nd_stream *paused_ = nd_device_pause()

static inline nd_stream *nd_device_pause(void)
{
    nd_stream *paused = nd_active_stream;
    nd_active_stream = NULL;
    return paused;
}

static inline void nd_device_resume(nd_stream *const *paused)
{
    nd_active_stream = *paused;
}

/* An address on a device has its top bit set, so that every view of an array knows where it lies, and so
 * that the host cannot touch it by mistake. */
static inline bool nd_is_on_device(const void *data)
{
    return (intptr_t)data < 0;
}

/* The rest is for a thread that has entered a device. */

/* As nd_buffer_new. */
BD_MUST_USE bd_status nd_device_buffer_new(size_t bytes, nd_buffer **out, bd_error *err);

/* From any thread: on the device if it is active, and otherwise on the host. */
BD_MUST_USE static inline bd_status nd_buffer_place(size_t bytes, nd_buffer **out, bd_error *err)
{
    return nd_device_is_active() ? nd_device_buffer_new(bytes, out, err) : nd_buffer_new(bytes, out, err);
}

/* Each queues one copy, through pinned memory. An upload has read `host` when it returns. A download writes
 * it by the end of the next wait, and never later. */
BD_MUST_USE bd_status nd_upload(void *data, const void *host, size_t bytes, bd_error *err);
BD_MUST_USE bd_status nd_download(void *host, const void *data, size_t bytes, bd_error *err);

/* The same stack on the device, by one upload, wherever its members lie. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_stack_upload(const nd_stack *stack, nd_stack *out, bd_error *err);

/* Lanes are runs of ops that do not depend on each other, as those of a step's members. While lanes are open,
 * ops are only noted; then the first of every lane share a launch, the second another, and so on. They nest:
 *     nd_lanes lanes = nd_lanes_open();
 *     for (...) { nd_lanes_next(&lanes); ops... }
 *     nd_lanes_close(&lanes); */
typedef struct nd_lanes {
    size_t start, deepest;
} nd_lanes;

nd_lanes nd_lanes_open(void);
void nd_lanes_next(nd_lanes *lanes);
void nd_lanes_close(nd_lanes *lanes);

/* Until the thread leaves, or until this is called with NULL, a bad index does not fail its op. It is
 * reported in *fault, on the device, with `site`, which is above 0. */
void nd_device_report_faults(nd_fault *fault, int32_t site);

/* The error that the op would have given for a fault that is now on the host. */
bd_status nd_fault_describe(const nd_fault *fault, bd_error *err);

/* Constants of which a device has copies, so that ops need not upload them. All zeros is none. */
typedef struct nd_mirrors {
    struct nd_mirror *items; /* by their place on the host */
    size_t count;
} nd_mirrors;

/* `constant` is dense, and must outlive the mirrors. Wait before another thread uses them. */
BD_MUST_USE bd_status nd_mirrors_add(nd_mirrors *mirrors, const nd_array *constant, bd_error *err);

/* Until the thread leaves. */
void nd_device_use_mirrors(const nd_mirrors *mirrors);

/* From any thread. */
void nd_mirrors_release(nd_mirrors *mirrors);
