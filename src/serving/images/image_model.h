/* src/serving/images/image_model.h: the servable that gives labels for an image file, as transformers'
 * image-classification pipeline does. Once loaded, it is safe from any thread. */
#pragma once

#include "serving/images/processor.h"
#include "serving/served_model/served_model.h"
#include "serving/text_settings/architecture.h"

typedef struct bd_image_model {
    bd_servable servable;
    const bd_served_model *served; /* of the same version */
    bd_image_processor processor;
    size_t output; /* that has the logits */
    bd_labels labels;
    bd_score_function score_function;
    bd_queue *decoding; /* where its images wait for a worker to decode them, one at a time */
} bd_image_model;

/* Builds on a plain model whose folder has a preprocessor_config.json. What it cannot follow goes into the
 * version's image_refusal, so that it still serves tensors. */
extern const bd_servable_kind bd_image_kind;

/* Makes an `infer` of the image's floats, which it may keep a reference to, and a request for that. The
 * caller releases *infer whatever happens. */
BD_MUST_USE bd_status bd_image_model_prepare(const bd_image_model *model, const nd_array *pixel_values,
                                             bd_infer *infer, bd_request *request, bd_error *err);
