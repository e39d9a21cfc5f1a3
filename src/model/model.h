/* src/model/model.h: a loaded model. Every call but bd_model_free is safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"
#include "core/array/context.h"
#include "core/device/device.h"
#include "core/nn/weights/weights.h"
#include "model/exec/estimate.h"
#include "model/graph/signature.h"
#include "model/import/common/options.h"

typedef struct bd_model bd_model;

typedef struct bd_model_options {
    const char *name; /* for the profiler; copied. NULL takes the path */
    /* What one request may use. Past any of these it fails with BD_TOO_LARGE. 0 selects the default. */
    size_t request_bytes;   /* intermediate values held at once; 2 GiB */
    uint64_t loop_steps;    /* steps in subgraphs; 10 million */
    double request_work;    /* as in a bd_cost, in loops or not; 10^14 */
    nd_precision precision; /* of products on the CPU */
    bd_import_options import;
} bd_model_options;

/* Imports a graph and plans it for the CPU. The files are read whole, and errors name `path`. */
BD_MUST_USE bd_status bd_model_load(const char *path, const bd_model_options *options, bd_model **out,
                                    bd_error *err);

/* Accepts NULL. */
void bd_model_free(bd_model *model);
BD_DEFINE_AUTO(bd_model)

/* BD_UNSUPPORTED, naming the first step that is in the way, unless a GPU can run the model. */
BD_MUST_USE bd_status bd_model_check_device(const bd_model *model, bd_error *err);

/* Reads the model's file again, into a copy that runs on `device`. */
BD_MUST_USE bd_status bd_model_copy_to(const bd_model *model, const char *path, nd_device *device,
                                       bd_model **out, bd_error *err);

/* Each then runs where the other did, and keeps its signature. Neither may be in use. */
void bd_model_trade_places(bd_model *model, bd_model *copy);

/* As it was loaded with. */
nd_precision bd_model_precision(const bd_model *model);

/* NULL for the CPU. */
nd_device *bd_model_device(const bd_model *model);

const bd_signature *bd_model_signature(const bd_model *model);

/* The size of its files, which is about that of its weights. */
uint64_t bd_model_stored_bytes(const bd_model *model);

/* An estimate of what it holds, and no less than that. Weights may have been widened or transformed. */
uint64_t bd_model_resident_bytes(const bd_model *model);

/* Giving memory back empties the cache that requests use and walks the heap, so a smaller model leaves it. */
#define BD_BYTES_WORTH_TRIMMING (256 << 10)

/* The operations of taking one row through each of its packed weights. */
double bd_model_row_work(const bd_model *model);

/* Looks at the shapes of one request's inputs, given in the signature's order with its types. A
 * shape that the model cannot run fails here. Cheap for a shape that was seen before. */
BD_MUST_USE bd_status bd_model_estimate(bd_model *model, const nd_array *inputs, bd_cost *cost,
                                        bd_error *err);

/* Runs `count` members: one stack per input, which is only read, and one per output, which the caller
 * releases whatever happens. Each member gets what it would get alone. errors[i]->status is always
 * set; if it is not BD_OK, member i of the outputs must not be touched. `callers` is NULL, or has an entry
 * for each member, which ends with BD_CANCELLED before the next step once its flag is set. */
void bd_model_run(bd_model *model, const nd_stack *inputs, size_t count, const nd_caller *callers,
                  nd_stack *outputs, bd_error *const *errors);

/* One step of the plan. The strings live as long as the model. */
typedef struct bd_step_info {
    const char *node;
    const char *op; /* with what was fused into it, as in "MatMul+Add+Relu" */
    bd_step_kind kind;
    nd_shape shape; /* of its first output; rank -1 if dynamic */
} bd_step_info;

size_t bd_model_step_count(const bd_model *model);

/* Fills bd_model_step_count entries, for a request with the shapes of `inputs`. */
BD_MUST_USE bd_status bd_model_describe(bd_model *model, const nd_array *inputs, bd_step_info *steps,
                                        bd_error *err);
