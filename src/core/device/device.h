/* src/core/device/device.h: running ops on a GPU.
 *
 * With a stream in its context, an op is queued there, in order, and makes its arrays on the stream's device.
 * An operand on the host is uploaded for the op, and an output on the host is waited for, so nd_copy is also
 * how arrays come and go. An array on a device may only be passed with a stream of that device.
 *
 * The device has the ops of core/ops, but for strings and products of integers; the three nd_take ops and
 * nd_remap; and core/nn, but for quantised products, rnn and resize. */
#pragma once

#include "core/array/context.h"
#include "core/array/stack.h"
#include "core/device/backend.h"
#include "core/memory/allocator.h"

typedef struct nd_device nd_device;

/* Names the module's file, in place of the places where it is looked for. */
#define ND_MODULE_VARIABLE "BATCHD_CUDA_MODULE"

/* Before any stream is opened. */
void nd_device_configure(const nd_device_options *options);

/* Loads the module on the first call. Devices live as long as the process. Fails with BD_NOT_FOUND if no
 * module is installed, and otherwise with the reason. Safe from any thread. */
BD_MUST_USE bd_status nd_device_open(int index, nd_device **out, bd_error *err);

/* Whether the process can see an NVIDIA GPU, usable or not. It loads no driver. */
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

/* One thread uses a stream until it is closed, and only that thread may release the arrays made on it
 * meanwhile. One that outlives the stream may be released anywhere, once no queued work uses it. */
BD_MUST_USE bd_status nd_stream_open(nd_device *device, nd_stream **out, bd_error *err);

/* Both wait for the stream's work, and report the first failure since the last of them. An op may return
 * BD_OK before its work fails; later ops then fail too, until it has been reported here. */
BD_MUST_USE bd_status nd_stream_wait(nd_stream *stream, bd_error *err);
BD_MUST_USE bd_status nd_stream_close(nd_stream *stream, bd_error *err);

/* Waits likewise, but leaves a failure to be reported again. */
bd_status nd_stream_sync(nd_stream *stream, bd_error *err);

nd_device *nd_stream_device(const nd_stream *stream);

/* An address on a device has its top bit set, so that every view of an array knows where it lies, and so
 * that the host cannot touch it by mistake. */
static inline bool nd_is_on_device(const void *data)
{
    return (intptr_t)data < 0;
}

/* As nd_buffer_new, where the context runs. */
BD_MUST_USE bd_status nd_buffer_place(size_t bytes, nd_buffer **out, nd_context *ctx);

/* The rest needs a stream. */

/* Each queues one copy, through pinned memory. An upload has read `host` when it returns. A download writes
 * it by the end of the next wait, and never later. */
BD_MUST_USE bd_status nd_upload(void *data, const void *host, size_t bytes, nd_context *ctx);
BD_MUST_USE bd_status nd_download(void *host, const void *data, size_t bytes, nd_context *ctx);

/* *out is a view of the same elements and strides on the host, which the caller releases, on failure too. */
BD_MUST_USE bd_status nd_device_read(const nd_array *a, nd_array *out, nd_context *ctx);

/* The same stack on the device, by one upload, wherever its members lie. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_stack_upload(const nd_stack *stack, nd_stack *out, nd_context *ctx);

/* Takes a job whose operands may lie anywhere, and queues it unless lanes are open. */
BD_MUST_USE bd_status nd_submit(const nd_job *job, nd_context *ctx);

/* For a job: a dense array, or none for NULL, under another shape. */
static inline nd_array nd_operand(const nd_array *a, const nd_shape *shape)
{
    return a ? nd_borrow(a->data, a->dtype, shape) : (nd_array){0};
}

/* Lanes are runs of ops that do not depend on each other, as those of a step's members. While lanes are open,
 * ops are held back; then the first of every lane share a launch, the second another, and so on. They nest:
 *     nd_lanes lanes = nd_lanes_open(stream);
 *     for (...) { nd_lanes_next(&lanes); ops... }
 *     nd_lanes_close(&lanes); */
typedef struct nd_lanes {
    nd_stream *stream;
    size_t start, deepest;
} nd_lanes;

nd_lanes nd_lanes_open(nd_stream *stream);
void nd_lanes_next(nd_lanes *lanes);
void nd_lanes_close(nd_lanes *lanes);

/* Until the stream is closed, or until this is called with NULL, a bad index does not fail its op. It is
 * reported in *fault, on the device, with `site`, which is above 0. */
void nd_stream_report_faults(nd_stream *stream, nd_fault *fault, int32_t site);

/* Constants of which a device has copies, so that ops need not upload them. All zeros is none. */
typedef struct nd_mirrors {
    struct nd_mirror *items; /* by their place on the host */
    size_t count;
} nd_mirrors;

/* `constant` is dense, and must outlive the mirrors. Wait before another thread uses them. */
BD_MUST_USE bd_status nd_mirrors_add(nd_mirrors *mirrors, const nd_array *constant, nd_context *ctx);

/* Until the stream is closed. */
void nd_stream_use_mirrors(nd_stream *stream, const nd_mirrors *mirrors);

/* From any thread. */
void nd_mirrors_release(nd_mirrors *mirrors);
