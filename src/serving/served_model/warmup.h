/* src/serving/served_model/warmup.h: runs a model before its first client does. Safe from any thread. */
#pragma once

#include "serving/served_model/served_model.h"

#define BD_SAMPLE_EXTENT 8

/* Runs the samples of its model_warmup. The inputs of one may take `limit` bytes. */
BD_MUST_USE bd_status bd_warm_up(const bd_served_model *served, const char *folder, size_t limit,
                                 bd_error *err);

/* Makes up a request against the contract's signature, with free axes of `extent`, or else of the first
 * common extent that the model takes. *infer starts as all zeros, and the caller releases it whatever
 * happens. */
BD_MUST_USE bd_status bd_served_model_sample(const bd_served_model *served, int64_t extent, bd_infer *infer,
                                             bd_error *err);

/* Makes and seals the config's warm-up sample `index`. The caller releases *infer, on failure too. */
BD_MUST_USE bd_status bd_warm_up_request(const bd_served_model *served, size_t index, const char *folder,
                                         bd_reservation *memory, bd_infer *infer, bd_error *err);
