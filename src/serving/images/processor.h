/* src/serving/images/processor.h: what transformers' image processors do between a picture and a model's
 * pixel_values, as preprocessor_config.json tells. Safe from any thread. */
#pragma once

#include "base/json/tree.h"
#include "image/resample.h"

#define BD_PROCESSOR_SETTINGS "preprocessor_config.json"

typedef enum bd_size_rule {
    BD_SIZE_KEPT,
    BD_SIZE_EXACT,
    BD_SIZE_BY_EDGES, /* the shorter edge's, and the most for the longer or else 0 */
    BD_SIZE_WITHIN,   /* as large as fits, in proportion */
} bd_size_rule;

typedef struct bd_image_processor {
    bd_size_rule rule;
    int64_t size[2]; /* a height and a width, but for BD_SIZE_BY_EDGES */
    bd_filter filter;
    int64_t crops[2][2]; /* about the centre, one after the other. One that is larger pads with black */
    size_t crop_count;
    bool is_bgr;
    float values[BD_RGB][256]; /* of each byte of red, green and blue */
} bd_image_processor;

/* Refuses by name the classes and settings that it does not follow. `config` is the model's, or NULL. */
BD_MUST_USE bd_status bd_image_processor_read(const cJSON *settings, const cJSON *config,
                                              bd_image_processor *out, bd_error *err);

/* Where one picture's pixels go. */
typedef struct bd_image_plan {
    bd_resize resize;
    nd_shape shape;    /* [1, 3, height, width] */
    int64_t top, left; /* of the padding */
} bd_image_plan;

/* For an upright picture of that size. */
BD_MUST_USE bd_status bd_image_processor_plan(const bd_image_processor *processor, int64_t height,
                                              int64_t width, bd_image_plan *out, bd_error *err);

/* Fills dense floats of the plan's shape. */
BD_MUST_USE bd_status bd_image_processor_run(const bd_image_processor *processor, const bd_image_file *file,
                                             const bd_image_plan *plan, float *out, nd_context *ctx);
