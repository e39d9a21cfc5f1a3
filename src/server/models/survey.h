/* src/server/models/survey.h: what a model's files say should be served, short of loading it. Any thread. */
#pragma once

#include <model_config.pb-c.h>

#include "server/codec/tree.h"
#include "server/models/catalog.h"
#include "server/models/files.h"

/* What Triton calls an ONNX model, and so what its clients look for. */
#define BD_PLATFORM "onnxruntime_onnx"
#define BD_BACKEND "onnxruntime"

typedef Inference__ModelConfig bd_model_config;

/* All zeros is accepted by bd_survey_release. */
typedef struct bd_survey {
    const char *name;
    const char *folder;        /* that holds the files which its config names */
    char origin[PATH_MAX];     /* of the config */
    bd_bytes config;           /* its text; empty if there is none */
    bd_version_files versions; /* those that its version policy chooses */
    uint64_t stamp;            /* changes with the files; set even if the survey fails */
    bool is_foreign;           /* it failed because the model is not one for batchd */
} bd_survey;

/* `override` is NULL, or stands in for config.pbtxt. *survey borrows the source's name and path, and the
 * caller releases it whatever happens. */
BD_MUST_USE bd_status bd_survey_take(bd_survey *survey, const bd_source *source, const char *override,
                                     bd_error *err);

/* Reads the config into a tree whose root is a bd_model_config. */
BD_MUST_USE bd_status bd_survey_read_config(const bd_survey *survey, bool warns, bd_tree *out, bd_error *err);

void bd_survey_release(bd_survey *survey);

#define BD_AUTO_SURVEY __attribute__((cleanup(bd_survey_release))) bd_survey
