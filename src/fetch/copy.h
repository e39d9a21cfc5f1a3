/* src/fetch/copy.h: finds a model of the hub in the cache, without the network and without writing. Safe from
 * any thread. */
#pragma once

#include <limits.h>

#include "fetch/address.h"

typedef enum bd_copy_state {
    BD_COPY_MISSING,  /* or it lacks a file that it cannot serve without */
    BD_COPY_DOUBTFUL, /* another program left out a minor file, which the repository may well lack too */
    BD_COPY_WHOLE,
} bd_copy_state;

typedef struct bd_hf_copy {
    bd_hf_address address;
    bd_copy_state state;
    char folder[PATH_MAX], weights[PATH_MAX]; /* unless it is missing */
    bd_error lack;                            /* unless it is whole: what it lacks, and what to do */
} bd_hf_copy;

/* Fills in all but the address. */
void bd_hf_copy_find(bd_hf_copy *copy);

/* Whether the hub should be asked before it serves. */
bool bd_hf_copy_needs_pull(const bd_hf_copy *copy);

/* Whether it may serve, after the pull that ended with *pulled; that is NULL if none was made. Warns of a
 * doubt. */
BD_MUST_USE bd_status bd_hf_copy_accept(const bd_hf_copy *copy, const bd_error *pulled, bd_error *err);
