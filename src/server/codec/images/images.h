/* src/server/codec/images/images.h: image classification as Hugging Face's API has it. It shares /predict
 * and the root with text. */
#pragma once

#include "serving/images/image_call.h"

extern const bd_image_api bd_images_api;

/* Whether a request to one of those routes is meant for an image model, and if so how it begins. `model` may
 * be empty. */
bool bd_images_claim(const bd_repository *repository, nd_string model, nd_string body, bd_image_request *out);

/* For the files of this folder. */

/* Whether it begins as JSON does whose "inputs" is an image. It looks only at the first few hundred bytes. */
bool bd_images_is_encoded(nd_string body);

BD_MUST_USE bd_status bd_images_read(bd_image_request *request, bd_bytes *body, bd_error *err);
BD_MUST_USE bd_status bd_images_write(const bd_label_score *labels, size_t count, bd_bytes *out,
                                      bd_error *err);
