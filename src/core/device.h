/* src/core/device.h: running ops on a GPU.
 *
 * A thread that has entered a device has a stream there. Until it leaves, its new arrays are made on the
 * device, and its ops are queued on the stream, in order. An operand on the host is uploaded for the op, and
 * an output on the host is waited for, so nd_copy is also how arrays come and go. Only a thread that has
 * entered an array's device may pass it to an op. */
#pragma once

#include "core/backend.h"

typedef struct nd_device nd_device;

/* Names the module's file, in place of the places where it is looked for. */
#define ND_MODULE_VARIABLE "BATCHD_CUDA_MODULE"

/* For the streams that are made from now on. */
void nd_device_configure(const nd_device_options *options);

/* Loads the module on the first call. Devices live as long as the process. Fails with BD_NOT_FOUND if no
 * module is installed, and otherwise with the reason. Safe from any thread. */
BD_MUST_USE bd_status nd_device_open(int index, nd_device **out, bd_error *err);

/* As in "cuda:0", and as in "NVIDIA H100, 80 GiB". */
const char *nd_device_name(const nd_device *device);
const char *nd_device_description(const nd_device *device);

/* NULL, or why some device stopped working. Only a new process can use it again. Cheap, from any thread. */
const char *nd_device_loss(void);

BD_MUST_USE bd_status nd_device_enter(nd_device *device, bd_error *err);

/* Both wait for the stream's work, and report what failed since the last wait. An op may have returned BD_OK
 * before its work failed. */
BD_MUST_USE bd_status nd_device_wait(bd_error *err);
BD_MUST_USE bd_status nd_device_leave(bd_error *err);

/* An address on a device has its top bit set, so that every view of an array knows where it lies, and so
 * that the host cannot touch it by mistake. */
static inline bool nd_is_on_device(const void *data)
{
    return (intptr_t)data < 0;
}
