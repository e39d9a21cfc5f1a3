/* src/fetch/faults.h: says why a request to the hub failed, what to do, and whether to try again. */
#pragma once

#include "fetch/environment.h"
#include "fetch/libcurl.h"
#include "fetch/reply.h"

/* All zeros is none. */
typedef struct bd_fault {
    bd_error error;
    bool may_pass; /* so the message gives no way out yet */
} bd_fault;

/* One that may pass. */
void bd_fault_set(bd_fault *fault, const char *format, ...) BD_PRINTF(2, 3);

void bd_fault_from_curl(bd_fault *fault, const bd_hf_hub *hub, const char *file, CURLcode code,
                        const char *details);

void bd_fault_from_reply(bd_fault *fault, const bd_hf_hub *hub, const bd_hf_address *address,
                         const char *file, const bd_hf_reply *reply);
