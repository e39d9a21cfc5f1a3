/* src/serving/regions/object.h: the POSIX shared-memory object behind a region. Safe from any thread. */
#pragma once

#include "serving/regions/regions.h"

/* Fails unless it is a name that can only mean such an object. */
BD_MUST_USE bd_status bd_object_check_key(nd_string key, bd_error *err);

/* For a region whose key has passed that, and ends in a zero byte. Sets its descriptor, which the caller
 * closes even if this fails, and its device and inode. */
BD_MUST_USE bd_status bd_object_open(bd_region *region, bd_error *err);

/* Fails unless those bytes lie within the region. The two below need that to have passed. */
BD_MUST_USE bd_status bd_region_check_range(const bd_region *region, uint64_t offset, uint64_t size,
                                            bd_error *err);

/* Both fail if the object has shrunk, and are yield points. */
BD_MUST_USE bd_status bd_region_read(const bd_region *region, uint64_t offset, char *out, size_t size,
                                     bd_error *err);
BD_MUST_USE bd_status bd_region_write(const bd_region *region, uint64_t offset, nd_string bytes,
                                      bd_error *err);
