/* A cross-encoder's score for each document beside the query, the best first. */
#include <math.h>

#include "serving/tasks/task.h"

static bd_status plan_ranking(bd_text_request *request, const bd_text_model *model, bd_answer_plan *plan,
                              bd_error *err)
{
    plan->slot_size = sizeof(bd_text_rank);
    return bd_readout_settle(request, model->dimensions, err);
}

static bd_status read_rank(const bd_reading *reading, void *slot, BD_UNUSED bd_error *err)
{
    float logit = *(float *)reading->features->data;
    bool is_scaled = reading->request->readout.scaling == BD_SCALE_UNIT;
    *(bd_text_rank *)slot =
        (bd_text_rank){reading->index, logit, is_scaled ? (float)(1 / (1 + exp(-(double)logit))) : logit};
    return BD_OK;
}

/* Equals stay in the order given. Logits stay apart where their sigmoids would be equal. */
static int compare_ranks(const void *first, const void *second)
{
    const bd_text_rank *a = first, *b = second;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1)
                                : (a->index > b->index) - (a->index < b->index);
}

static void sort_ranking(const bd_text_request *request, void *slots)
{
    qsort(slots, request->count, sizeof(bd_text_rank), compare_ranks);
}

const bd_text_task bd_rerank_task = {
    "rerank",          "a cross-encoder",    "reranks",         .runs_model = true,
    .has_query = true, .plan = plan_ranking, .read = read_rank, .finish = sort_ranking,
};
