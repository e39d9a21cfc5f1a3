/* src/serving/text_settings/layer_files.h: reads the folder of a Dense or a LayerNorm module. Safe from any
 * thread. */
#pragma once

#include "serving/text_settings/settings_file.h"
#include "text/layers.h"

/* `settings` is the config.json in `folder`. BD_UNSUPPORTED is for what batchd cannot follow, and for pickled
 * weights. The caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_dense_read(const char *folder, const cJSON *settings, bd_text_layer *out,
                                    bd_error *err);
BD_MUST_USE bd_status bd_layer_norm_read(const char *folder, const cJSON *settings, bd_text_layer *out,
                                         bd_error *err);

/* Changes when the weights do. */
uint64_t bd_layer_files_stamp(const char *folder);
