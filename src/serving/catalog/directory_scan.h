/* src/serving/catalog/directory_scan.h: finds the models that are on disk just now, without letting a disk
 * that hangs keep the caller. */
#pragma once

#include <pthread.h>

#include "serving/catalog/catalog.h"

/* Begins with its lock initialised. */
typedef struct bd_directory_scanner {
    pthread_mutex_t lock;
    struct scan *stuck;
} bd_directory_scanner;

/* Scans on another thread, and waits a second at most, so it is for any thread but a loop's. After a scan
 * that takes longer, every call fails at once until that has ended. On BD_OK the caller releases *out. */
BD_MUST_USE bd_status bd_directory_scan(bd_directory_scanner *scanner, const bd_config *config,
                                        bd_catalog *out, bd_error *err);

/* Whether such a scan still runs. Not while another thread is in bd_directory_scan. */
bool bd_directory_scanner_is_stuck(bd_directory_scanner *scanner);
