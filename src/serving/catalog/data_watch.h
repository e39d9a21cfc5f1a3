/* src/serving/catalog/data_watch.h: notices a change to a model's external data, or its shards and
 * config.json, whatever they are called and wherever links lead. One thread at a time. */
#pragma once

#include "serving/catalog/files.h"

/* Remembers the names, so that a model file is read only when it has changed. All zeros is empty. */
typedef struct bd_data_watch {
    struct bd_data_names *items;
    size_t count;
} bd_data_watch;

/* Adds to each version's stamp a number that changes with its external data, and gives their sum. */
BD_MUST_USE bd_status bd_data_watch_stamp(bd_data_watch *watch, bd_version_files *versions, uint64_t *sum,
                                          bd_error *err);

/* The size of those versions' model files and external data, as they were when it stamped them. */
uint64_t bd_data_watch_bytes(const bd_data_watch *watch);

void bd_data_watch_release(bd_data_watch *watch);
