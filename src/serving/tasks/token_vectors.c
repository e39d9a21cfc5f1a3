/* One vector for each token, the special ones and the prompt's included. */
#include "serving/tasks/task.h"

static bd_status plan_vectors(bd_text_request *request, const bd_text_model *model, bd_answer_plan *plan,
                              bd_error *err)
{
    request->readout = (bd_readout){model->token_size.width};
    BD_TRY(bd_readout_settle(request, model->token_size.width, err));
    request->item_count = request->token_count;
    plan->result_bytes = request->item_count * request->readout.dimensions * sizeof(float) +
                         request->count * BD_RESULT_OVERHEAD;
    return BD_OK;
}

static bd_status read_vectors(const bd_reading *reading, void *slot, bd_error *err)
{
    const bd_readout *readout = &reading->request->readout;
    const nd_array *tokens = reading->features;
    size_t count = (size_t)tokens->shape.dims[0], width = (size_t)tokens->shape.dims[1];
    bd_text_result *result = slot;
    BD_TRY(bd_reading_allocate(reading, count * readout->dimensions * sizeof(float), result, err));
    for (size_t i = 0; i < count; i++)
        bd_readout_write(readout, (float *)tokens->data + i * width, width,
                         result->vectors + i * readout->dimensions);
    result->count = count;
    return BD_OK;
}

const bd_text_task bd_token_vectors_task = {
    "token_vectors",      "an embedding model that gives its tokens' vectors",
    .runs_model = true,   .takes_ids = true,
    .reads_tokens = true, .has_results = true,
    .plan = plan_vectors, .read = read_vectors,
};
