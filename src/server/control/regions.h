/* src/server/control/regions.h: the calls that manage shared memory, whatever the protocol. */
#pragma once

#include "server/control/control.h"

typedef enum bd_region_action {
    BD_REGIONS_LIST,
    BD_REGIONS_REGISTER,
    BD_REGIONS_UNREGISTER,
} bd_region_action;

/* Begins a call, with a copy of *info. Only registering reads more than the name, and for the others an
 * empty one means all. `schema` is as in bd_control_request. */
void bd_call_regions(bd_call *call, bd_region_action action, const bd_region_info *info,
                     const ProtobufCMessageDescriptor *schema);

/* Clients clear CUDA regions along with the others, so where shared memory is allowed, that succeeds. */
BD_MUST_USE bd_status bd_cuda_regions_unregister(const bd_loop *loop, bd_error *err);
BD_MUST_USE bd_status bd_cuda_regions_refuse(bd_error *err);
