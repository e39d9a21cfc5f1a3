/* src/serving/ensemble/pipeline.h: the steps of an ensemble and the tensors between them, as its config
 * gives them. It knows its members only by name. Once made, it is safe from any thread. */
#pragma once

#include "model/graph/signature.h"
#include "serving/catalog/manifest.h"

enum {
    BD_MOST_STEPS = 1024,
    BD_DEEPEST_ENSEMBLE = 16, /* of ensembles within ensembles */
};

#define BD_NO_STEP SIZE_MAX

/* Joins an input or an output of a member to a tensor. */
typedef struct bd_link {
    const char *port;
    size_t tensor;
} bd_link;

typedef struct bd_pipeline_step {
    const Inference__EnsembleStep *config;
    char version[BD_NUMBER_SIZE]; /* empty for the highest */
    bd_link *inputs, *outputs;
    size_t input_count, output_count;
} bd_pipeline_step;

typedef struct bd_pipeline_tensor {
    const char *name;
    size_t writer;   /* a step, or BD_NO_STEP for an input of the ensemble */
    size_t *readers; /* steps, once for each input that they take it as */
    size_t reader_count;
} bd_pipeline_tensor;

/* All zeros is accepted by bd_pipeline_release. */
typedef struct bd_pipeline {
    bd_tree tree;           /* shares the manifest's, and holds all of this */
    bd_signature signature; /* the config's inputs and outputs, as its steps see them */
    bool is_batched;        /* those have a batch axis */
    bd_pipeline_step *steps;
    size_t *order; /* the steps, each after those whose tensors it reads */
    size_t step_count;
    bd_pipeline_tensor *tensors; /* sorted by name */
    size_t tensor_count;
    size_t *input_tensors, *output_tensors; /* in the signature's order */
} bd_pipeline;

/* Refuses a cycle, and a tensor that is written twice or never. */
BD_MUST_USE bd_status bd_pipeline_make(bd_pipeline *pipeline, const bd_manifest *manifest, bd_error *err);
void bd_pipeline_release(bd_pipeline *pipeline);

/* These put a step's name before the error, and return its status. The last adds its place in the config. */
bd_status bd_step_prefix(const Inference__EnsembleStep *step, size_t index, bd_error *err);
bd_status bd_pipeline_name_step(const bd_pipeline *pipeline, size_t step, bd_error *err);
bd_status bd_pipeline_locate_step(const bd_pipeline *pipeline, size_t step, bd_error *err);
