/* src/serving/tasks/text_member.h: one text, or one pair, as a member of a batch. Safe from any thread. */
#pragma once

#include "serving/tasks/text_model.h"

typedef struct bd_text_member {
    bd_request request; /* first, so that an observer can cast it back */
    bd_infer infer;
    size_t length;
    size_t index, charged_bytes; /* the caller's */
    nd_buffer *memory;
} bd_text_member;

/* Makes the model's inputs, and a request for them. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_text_member_new(const bd_text_model *model, const bd_sequence *sequence,
                                         uint64_t priority, bd_text_member **out, bd_error *err);

/* The same for `length` tokens of id 0. */
BD_MUST_USE bd_status bd_text_member_blank(const bd_text_model *model, size_t length, bd_text_member **out,
                                           bd_error *err);

/* Once it has run: a float32 [rows, model->width], which the caller releases. */
BD_MUST_USE bd_status bd_text_member_output(const bd_text_member *member, const bd_text_model *model,
                                            nd_array *out, bd_error *err);

/* Accepts NULL. */
void bd_text_member_free(bd_text_member *member);
BD_DEFINE_AUTO(bd_text_member)
