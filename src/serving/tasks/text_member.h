/* src/serving/tasks/text_member.h: one text, or one pair, as a member of a batch. Safe from any thread. */
#pragma once

#include "serving/tasks/text_model.h"

typedef struct bd_text_member {
    bd_request request; /* first, so that an observer can cast it back */
    bd_infer infer;
    size_t length;
    size_t index; /* the caller's */
    nd_buffer *memory;
} bd_text_member;

/* Makes the model's inputs, and a request for them. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_text_member_new(const bd_text_model *model, const bd_sequence *sequence,
                                         bd_text_member **out, bd_error *err);

/* Once it has run: writes readout->dimensions of its embedding, or its logit. */
BD_MUST_USE bd_status bd_text_member_read(const bd_text_member *member, const bd_text_model *model,
                                          const bd_readout *readout, float *out, bd_error *err);

/* Accepts NULL. */
void bd_text_member_free(bd_text_member *member);
BD_DEFINE_AUTO(bd_text_member)
