/* A score for each label of a text or a pair, as transformers' text-classification pipeline gives them. */
#include <math.h>

#include "serving/format/json_writer.h"
#include "serving/tasks/task.h"

static size_t kept_count(const bd_text_request *request, const bd_text_model *model)
{
    return request->top_n ? BD_MIN(request->top_n, model->labels.count) : model->labels.count;
}

static bd_status plan_labels(bd_text_request *request, const bd_text_model *model, bd_answer_plan *plan,
                             BD_UNUSED bd_error *err)
{
    bd_score_function *function = &request->readout.score_function;
    if (request->normalizes != BD_NO_OVERRIDE)
        *function = request->normalizes == BD_OVERRIDE_ON ? model->score_function : BD_SCORE_LOGIT;
    if (request->score_function != BD_SCORE_AS_MODEL)
        *function = request->score_function;
    request->item_count = request->count * kept_count(request, model);
    plan->result_bytes = request->count * (model->labels.count * sizeof(bd_label_score) + BD_RESULT_OVERHEAD);
    return BD_OK;
}

static int compare_scores(const void *first, const void *second)
{
    const bd_label_score *a = first, *b = second;
    return a->score != b->score ? (a->score > b->score ? -1 : 1)
                                : (a->index > b->index) - (a->index < b->index);
}

void bd_rank_labels(bd_score_function function, bd_label_score *labels, size_t count)
{
    qsort(labels, count, sizeof *labels, compare_scores);
    double largest = labels[0].score, sum = 0;
    for (size_t i = 0; i < count && function == BD_SCORE_SOFTMAX; i++)
        sum += exp(labels[i].score - largest);
    for (size_t i = 0; i < count && function != BD_SCORE_LOGIT; i++) {
        double logit = labels[i].score;
        labels[i].score =
            (float)(function == BD_SCORE_SOFTMAX ? exp(logit - largest) / sum : 1 / (1 + exp(-logit)));
    }
}

static bd_status read_labels(const bd_reading *reading, void *slot, bd_error *err)
{
    const bd_labels *labels = &reading->model->labels;
    const float *logits = reading->features->data;
    bd_text_result *result = slot;
    BD_TRY(bd_reading_allocate(reading, labels->count * sizeof *result->labels, result, err));
    for (uint32_t i = 0; i < labels->count; i++)
        result->labels[i] = (bd_label_score){labels->names[i], i, logits[i]};
    bd_rank_labels(reading->request->readout.score_function, result->labels, labels->count);
    result->count = kept_count(reading->request, reading->model);
    for (size_t i = 0; i < result->count; i++)
        result->string_bytes += bd_json_string_size(result->labels[i].label);
    return BD_OK;
}

const bd_text_task bd_classify_task = {
    "classify",        "a classifier",      "classifies",        .runs_model = true,  .takes_pairs = true,
    .takes_ids = true, .has_results = true, .plan = plan_labels, .read = read_labels,
};
