#include "serving/served_model/warmup.h"

#include <stdio.h>

#include "serving/infer/sample.h"
#include "serving/infer/tensor_binary.h"

/* The file begins with one row of the batch. As in Triton, numbers may be followed by anything. */
static bd_status read_data(bd_infer *infer, nd_array *slot, const char *folder, const char *filename,
                           int64_t rows, bd_error *err)
{
    char name[PATH_MAX];
    BD_AUTO_BYTES row = {0};
    BD_AUTO_BYTES all = {0};
    snprintf(name, sizeof name, "warmup/%s", filename);
    BD_TRY(bd_files_read(folder, name, infer->memory->budget->usage.limit / (size_t)rows, &row, err));
    if (slot->dtype != ND_STRING)
        row.size = BD_MIN(row.size, bd_binary_size(slot) / (size_t)rows);
    for (int64_t i = 0; row.size && i < rows; i++)
        bd_bytes_add(&all, row.data, row.size);
    if (all.has_failed)
        return bd_no_memory(err);
    return bd_binary_read(infer, slot, (nd_string){all.size ? all.data : "", all.size}, NULL, err);
}

/* `rows` is 0 for a model without a batch axis. */
static bd_status add_input(bd_infer *infer, const char *name, const Inference__WarmupInput *input,
                           const char *folder, int64_t rows, bd_error *err)
{
    if (input->data_type == INFERENCE__DATA_TYPE__TYPE_INVALID)
        return bd_fail(err, BD_INVALID, "expected a value with a data_type");
    if (input->source_case == INFERENCE__WARMUP_INPUT__SOURCE__NOT_SET)
        return bd_fail(err, BD_INVALID, "expected one of zero_data, random_data and input_data_file");
    nd_shape shape;
    nd_array *slot;
    nd_dtype dtype = bd_config_dtypes[input->data_type];
    BD_TRY(bd_config_shape(rows, input->dims, input->n_dims, &shape, err));
    BD_TRY(bd_infer_add_input(infer, bd_string(name), bd_string(nd_dtype_name(dtype)), &shape, &slot, err));
    if (input->source_case == INFERENCE__WARMUP_INPUT__SOURCE_INPUT_DATA_FILE)
        return read_data(infer, slot, folder, input->input_data_file, BD_MAX(rows, 1), err);
    BD_TRY(bd_infer_allocate(infer, slot, err));
    if (input->source_case == INFERENCE__WARMUP_INPUT__SOURCE_RANDOM_DATA)
        return bd_sample_values(name, slot, err);
    memset(slot->data, 0, nd_array_bytes(slot));
    return BD_OK;
}

bd_status bd_warm_up_request(const bd_served_model *served, size_t index, const char *folder,
                             bd_reservation *memory, bd_infer *infer, bd_error *err)
{
    const Inference__Warmup *sample = served->contract.config->model_warmup[index];
    int64_t rows = served->contract.config->max_batch_size > 0 ? BD_MAX(sample->batch_size, 1) : 0;
    BD_TRY(bd_infer_init(infer, &served->contract.signature, memory, err));
    for (size_t i = 0; i < sample->n_inputs; i++)
        if (add_input(infer, sample->inputs[i]->key, sample->inputs[i]->value, folder, rows, err) != BD_OK)
            return bd_error_prefix(err, "input \"%s\"", sample->inputs[i]->key);
    return bd_infer_seal(infer, true, err);
}

static bd_status run_sample(const bd_served_model *served, size_t index, const char *folder, size_t limit,
                            bd_error *err)
{
    bd_budget budget = BD_BUDGET(limit);
    bd_reservation memory = {&budget};
    BD_AUTO_INFER infer = {0};
    BD_TRY(bd_warm_up_request(served, index, folder, &memory, &infer, err));
    return bd_served_model_run(served, &infer, err);
}

bd_status bd_warm_up(const bd_served_model *served, const char *folder, size_t limit, bd_error *err)
{
    const bd_model_config *config = served->contract.config;
    for (size_t i = 0; i < config->n_model_warmup; i++) {
        const Inference__Warmup *sample = config->model_warmup[i];
        for (uint32_t run = 0; run < BD_MAX(sample->count, 1); run++) {
            if (run_sample(served, i, folder, limit, err) == BD_OK)
                continue;
            bd_error_prefix(err, "model_warmup \"%s\"", sample->name);
            return bd_tree_locate(&served->contract.tree, sample, err);
        }
    }
    return BD_OK;
}

bd_status bd_served_model_sample(const bd_served_model *served, int64_t extent, bd_infer *infer,
                                 bd_error *err)
{
    const int64_t extents[] = {extent, 32, 224, 8, 1};
    for (size_t i = 0; i < BD_COUNT(extents); i++) {
        BD_AUTO_INFER candidate = {0};
        BD_TRY(bd_infer_init(&candidate, &served->contract.signature, NULL, err));
        if (bd_sample_fill(&candidate, extents[i], err) != BD_OK ||
            bd_served_model_admit(served, &candidate, err) != BD_OK ||
            bd_model_estimate(served->model, candidate.inputs, &(bd_cost){0}, err) != BD_OK)
            continue;
        BD_TRY(bd_infer_init(infer, &served->contract.signature, NULL, err));
        return bd_sample_fill(infer, extents[i], err);
    }
    return bd_error_prefix(err, "cannot make up a request that the model takes");
}
