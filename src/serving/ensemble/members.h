/* src/serving/ensemble/members.h: whether an ensemble's steps fit the models that they name. Any thread. */
#pragma once

#include "serving/ensemble/pipeline.h"
#include "serving/repository/repository.h"

/* One end of a tensor's way. */
typedef struct bd_tensor_form {
    nd_shape shape;
    bool is_batched; /* its model's max_batch_size gives it its first axis */
} bd_tensor_form;

static inline bool bd_is_batched(const bd_servable *servable)
{
    return servable->config->max_batch_size > 0;
}

/* The shape in which a tensor is handed to a port: its own, or that with an axis of 1 more or less. False if
 * none can fit. Free extents fit any. */
bool bd_shape_for_port(const bd_tensor_form *tensor, const bd_tensor_form *port, nd_shape *out);

/* Lends the version of `entry` that a step runs on. BD_UNAVAILABLE if there is none; `entry` may be NULL. */
BD_MUST_USE bd_status bd_member_find(const bd_pipeline_step *step, const bd_entry *entry, bd_version **out,
                                     bd_error *err);

/* `members` has a version for each step, or NULL for one that is not to be checked. */
BD_MUST_USE bd_status bd_members_check(const bd_pipeline *pipeline, bd_version *const *members,
                                       bd_error *err);
