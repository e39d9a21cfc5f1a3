/* src/serving/tasks/reading.h: the steps that tasks share, from a model's output for one text to its part of
 * the answer. Safe from any thread. */
#pragma once

#include "serving/tasks/text_answer.h"
#include "serving/tasks/text_request.h"

typedef struct bd_reading {
    const bd_text_request *request;
    const bd_text_model *model;
    size_t index;             /* of the text */
    const nd_array *features; /* from one of the two functions below; NULL if the task runs no model */
    bd_reservation *memory;   /* for its result; NULL if the task's plan has reserved that */
} bd_reading;

/* The most that the two functions below take for a text of `length` tokens. */
typedef struct bd_reading_cost {
    size_t bytes;
    size_t work; /* multiplications, or elements passed over */
} bd_reading_cost;

bd_reading_cost bd_reading_estimate(const bd_text_model *model, size_t length);

/* A text's features are the model's float32 [rows, model->width] after its modules: [1, model->dimensions]
 * for the text, or a row for each token. Both fail unless they are finite. They must not be written to. The
 * caller releases *out whatever happens. */
BD_MUST_USE bd_status bd_reading_vector(const bd_reading *reading, const nd_array *output, nd_array *out,
                                        bd_error *err);
BD_MUST_USE bd_status bd_reading_tokens(const bd_reading *reading, const nd_array *output, nd_array *out,
                                        bd_error *err);

/* Settles request->readout for vectors of `width` elements, from the request's `dimensions` and `normalizes`.
 */
BD_MUST_USE bd_status bd_readout_settle(bd_text_request *request, size_t width, bd_error *err);

/* Writes readout->dimensions of a vector of `width`, scaled as that says. */
void bd_readout_write(const bd_readout *readout, const float *vector, size_t width, float *out);

enum {
    BD_RESULT_OVERHEAD =
        256 /* the bytes that an allocation takes beyond those asked for, at about its most */
};

/* Gives the result `bytes` of memory at result->items, and reserves them. */
BD_MUST_USE bd_status bd_reading_allocate(const bd_reading *reading, size_t bytes, bd_text_result *result,
                                          bd_error *err);
