/* The elements of a text's vector that are not 0, such as SPLADE's weights for the vocabulary. */
#include <math.h>

#include "core/ops/create.h"
#include "serving/tasks/task.h"

static bd_status plan_values(bd_text_request *request, const bd_text_model *model,
                             BD_UNUSED bd_answer_plan *plan, bd_error *err)
{
    return bd_readout_settle(request, model->dimensions, err);
}

static int compare_indices(const void *first, const void *second)
{
    const bd_sparse_value *a = first, *b = second;
    return (a->index > b->index) - (a->index < b->index);
}

static int compare_weights(const void *first, const void *second)
{
    float a = fabsf(((const bd_sparse_value *)first)->value),
          b = fabsf(((const bd_sparse_value *)second)->value);
    return a != b ? (a > b ? -1 : 1) : compare_indices(first, second);
}

static void keep_heaviest(bd_text_result *result, size_t most)
{
    if (!most || result->count <= most)
        return;
    qsort(result->values, result->count, sizeof *result->values, compare_weights);
    result->count = most;
    qsort(result->values, result->count, sizeof *result->values, compare_indices);
}

static bd_status read_values(const bd_reading *reading, void *slot, bd_error *err)
{
    const bd_readout *readout = &reading->request->readout;
    ND_AUTO scaled = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE((int64_t)readout->dimensions), ND_C, &scaled, ND_HOST(err)));
    float *values = scaled.data;
    bd_readout_write(readout, reading->features->data, reading->model->dimensions, values);
    size_t count = 0;
    for (size_t i = 0; i < readout->dimensions; i++)
        count += values[i] != 0;
    bd_text_result *result = slot;
    BD_TRY(bd_reading_allocate(reading, count * sizeof *result->values, result, err));
    for (uint32_t i = 0; i < readout->dimensions; i++)
        if (values[i] != 0)
            result->values[result->count++] = (bd_sparse_value){i, values[i]};
    keep_heaviest(result, reading->model->max_active_dims);
    return BD_OK;
}

const bd_text_task bd_sparse_task = {
    "sparse",          "a sparse encoder",  "gives sparse vectors for", .runs_model = true,
    .takes_ids = true, .has_results = true, .plan = plan_values,        .read = read_values,
};
