/* src/serving/regions/regions.h: the pieces of shared memory that clients have registered. Safe from any
 * thread. Bytes are copied through a descriptor and never mapped, so nothing that a client does to its object
 * can raise a signal, or change an input that has been checked. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"

typedef struct bd_regions bd_regions;

/* The regions that one caller sees: those registered with its key, or with none if `owner` is 0. */
typedef struct bd_region_scope {
    bd_regions *all; /* NULL if shared memory is not allowed */
    uint64_t owner;
} bd_region_scope;

typedef struct bd_region_info {
    nd_string name, key; /* the second is what shm_open takes */
    uint64_t offset, size;
} bd_region_info;

/* Never changed. It stays usable while there is a reference, even if it is unregistered. */
typedef struct bd_region {
    bd_region_info info;
    bd_region_scope scope;
    int descriptor;
    dev_t device;
    ino_t inode;
    atomic_size_t references;
    char text[]; /* its name and its key */
} bd_region;

/* Takes a part of the hard limit on open files. On BD_OK the caller frees *out, after the last reference to a
 * region is gone. */
BD_MUST_USE bd_status bd_regions_new(bd_regions **out, bd_error *err);

/* Both accept NULL. The limit is on the regions that may be open at once, each with a descriptor. */
void bd_regions_free(bd_regions *regions);
size_t bd_regions_limit(const bd_regions *regions);

/* BD_UNSUPPORTED, and the way out, if `regions` is NULL. The rest need that to have passed. */
BD_MUST_USE bd_status bd_regions_check_allowed(const bd_regions *regions, bd_error *err);

/* Copies *info. */
BD_MUST_USE bd_status bd_region_register(bd_region_scope scope, const bd_region_info *info, bd_error *err);

/* With an empty name, all of them. An unknown one is no error. Slow if it frees a large object. */
void bd_region_unregister(bd_region_scope scope, nd_string name);

/* Visits all of them, by name. `visit` runs under their lock. */
void bd_regions_each(bd_region_scope scope, void (*visit)(const bd_region_info *info, void *context),
                     void *context);

/* On BD_OK *out is a reference. */
BD_MUST_USE bd_status bd_region_find(bd_region_scope scope, nd_string name, bd_region **out, bd_error *err);

/* Accepts NULL. */
void bd_region_unref(bd_region *region);
BD_DEFINE_AUTO_UNREF(bd_region)
