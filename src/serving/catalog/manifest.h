/* src/serving/catalog/manifest.h: what a model's files say to serve, without loading it. Any thread. */
#pragma once

#include <model_config.pb-c.h>

#include "serving/catalog/catalog.h"
#include "serving/catalog/files.h"
#include "serving/format/tree.h"

/* What Triton calls an ONNX model, and so what its clients look for. */
#define BD_PLATFORM "onnxruntime_onnx"
#define BD_BACKEND "onnxruntime"
#define BD_ENSEMBLE_PLATFORM "ensemble"

typedef Inference__ModelConfig bd_model_config;

bool bd_config_is_ensemble(const bd_model_config *config);

/* All zeros is accepted by bd_manifest_release. */
typedef struct bd_manifest {
    const char *name;
    const char *hub_id;        /* or NULL */
    const char *folder;        /* that holds the files which its config names */
    bd_tree config;            /* its root is a bd_model_config */
    bool has_config;           /* otherwise that holds only defaults */
    bd_version_files versions; /* those that its version policy chooses */
    uint64_t stamp;            /* changes with the files; set even if reading them fails */
    bool is_foreign;           /* it failed because the model is not one for batchd */
} bd_manifest;

/* `override` is NULL, or stands in for config.pbtxt. *manifest borrows the source's name and path, and the
 * caller releases it whatever happens. */
BD_MUST_USE bd_status bd_manifest_read(bd_manifest *manifest, const bd_source *source, const char *override,
                                       bd_error *err);

void bd_manifest_release(bd_manifest *manifest);

#define BD_AUTO_MANIFEST __attribute__((cleanup(bd_manifest_release))) bd_manifest
