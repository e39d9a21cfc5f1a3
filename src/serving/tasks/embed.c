/* One vector for each text. */
#include "serving/tasks/task.h"

static bd_status plan_vectors(bd_text_request *request, const bd_text_model *model, bd_answer_plan *plan,
                              bd_error *err)
{
    BD_TRY(bd_readout_settle(request, model->dimensions, err));
    plan->slot_size = request->readout.dimensions * sizeof(float);
    return BD_OK;
}

static bd_status read_vector(const bd_reading *reading, void *slot, BD_UNUSED bd_error *err)
{
    bd_readout_write(&reading->request->readout, reading->features->data, reading->model->dimensions, slot);
    return BD_OK;
}

const bd_text_task bd_embed_task = {
    "embed",
    "an embedding model",
    "embeds",
    .runs_model = true,
    .takes_ids = true,
    .plan = plan_vectors,
    .read = read_vector,
};
