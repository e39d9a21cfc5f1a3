/* src/serving/model/gpu_check.h: compares a model on a GPU with the same on the CPU, on a warm-up batch. */
#pragma once

#include "serving/model/served_model.h"

/* Moves the model to `device` if the answers agree and, if it `must_be_faster`, a full batch is faster there.
 * BD_UNSUPPORTED if it cannot run there or is slower, and BD_INTERNAL with the first value that is too far
 * off. */
BD_MUST_USE bd_status bd_gpu_check_and_move(bd_served_model *served, nd_device *device, bool must_be_faster,
                                            const bd_load_options *options, bd_error *err);
