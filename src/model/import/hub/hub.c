/* The config's file, and the graph's inputs and output. */
#include "model/import/hub/hub.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "model/import/common/file.h"
#include "model/import/hub/blocks.h"
#include "model/import/hub/family.h"

#define CONFIG_FILE "config.json"

enum {
    LARGEST_CONFIG = 16 << 20, /* it may hold many labels */
    MOST_INPUTS = 3,
};

static const char *const architectures[] = {
    [BD_HEAD_SEQUENCE] = "ForSequenceClassification",
    [BD_HEAD_TOKENS] = "ForTokenClassification",
    [BD_HEAD_MASKED_LM] = "ForMaskedLM",
};

bd_status bd_hub_check_config(const cJSON *config, bd_error *err)
{
    return bd_hub_describe(config, NULL, &(bd_transformer){0}, err);
}

bd_head bd_hub_default_head(const cJSON *config)
{
    const char *name = cJSON_GetStringValue(bd_json_first(bd_json_member(config, "architectures")));
    for (bd_head head = BD_HEAD_SEQUENCE; name && head <= BD_HEAD_MASKED_LM; head++)
        if (strstr(name, architectures[head]))
            return head;
    return BD_HEAD_NONE;
}

size_t bd_hub_positions(const cJSON *config)
{
    bd_transformer model;
    return bd_hub_describe(config, NULL, &model, &(bd_error){0}) == BD_OK
               ? (size_t)bd_usable_positions(&model)
               : 0;
}

void bd_hub_config_path(const char *path, char out[PATH_MAX])
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    char *folder = dirname(copy);
    snprintf(out, PATH_MAX, "%s/" CONFIG_FILE, folder);
    const char *slash = strrchr(folder, '/'), *name = slash ? slash + 1 : folder;
    if (*name && strspn(name, "0123456789") == strlen(name) && access(out, F_OK) != 0)
        snprintf(out, PATH_MAX, "%s/" CONFIG_FILE, dirname(folder));
}

/* The caller deletes *out whatever happens. */
static bd_status read_config(const char *model_path, cJSON **out, bd_error *err)
{
    char path[PATH_MAX];
    bd_hub_config_path(model_path, path);
    BD_AUTO_FREE char *text = NULL;
    size_t size;
    bd_status status = bd_read_whole_file(path, LARGEST_CONFIG, &text, &size, err);
    if (status == BD_NOT_FOUND)
        return bd_fail(err, BD_NOT_FOUND,
                       "is missing; the weights alone do not tell the model, so put it beside them");
    BD_TRY(status);
    bd_json json = bd_json_open(text, size, err);
    *out = bd_json_tree(&json);
    return bd_json_close(&json);
}

bd_status bd_hub_check_family(const char *path, bd_error *err)
{
    BD_AUTO(cJSON) config = NULL;
    if (read_config(path, &config, err) != BD_OK || bd_hub_check_config(config, err) != BD_OK)
        return bd_error_prefix(err, CONFIG_FILE);
    return BD_OK;
}

static bd_status add_port(bd_port *ports, size_t *count, const char *name, nd_dtype dtype,
                          const nd_shape *shape, bd_error *err)
{
    ports[*count] = (bd_port){strdup(name), dtype, *shape};
    return ports[(*count)++].name ? BD_OK : bd_no_memory(err);
}

static bd_status add_inputs(bd_builder *b, bd_signature *signature, bd_token_inputs *in)
{
    static const char *const names[MOST_INPUTS] = {"input_ids", "attention_mask", "token_type_ids"};
    bd_value *values[MOST_INPUTS] = {0};
    size_t count = b->model->embeddings.type_count > 1 ? MOST_INPUTS : MOST_INPUTS - 1;
    for (size_t i = 0; i < count; i++) {
        BD_TRY(
            add_port(signature->inputs, &signature->input_count, names[i], ND_I64, ND_SHAPE(-1, -1), b->err));
        BD_TRY(bd_graph_add_value(b->graph, names[i], &values[i], b->err));
        values[i]->dtype = ND_I64;
        values[i]->rank = 2;
    }
    *in = (bd_token_inputs){values[0], values[1], values[2]};
    return bd_graph_set_inputs(b->graph, values, count, b->err);
}

static bd_status add_output(bd_builder *b, bd_head head, bd_value *result, bd_signature *signature)
{
    const bd_transformer *model = b->model;
    int64_t width = head == BD_HEAD_NONE        ? model->width
                    : head == BD_HEAD_MASKED_LM ? model->vocabulary
                                                : model->labels;
    BD_TRY(add_port(signature->outputs, &signature->output_count,
                    head == BD_HEAD_NONE ? "last_hidden_state" : "logits", ND_F32,
                    head == BD_HEAD_SEQUENCE ? ND_SHAPE(-1, width) : ND_SHAPE(-1, -1, width), b->err));
    return bd_graph_set_outputs(b->graph, &result, 1, b->err);
}

static bd_status build(bd_builder *b, bd_head head, bd_signature *signature)
{
    const bd_transformer *model = b->model;
    signature->inputs = calloc(MOST_INPUTS, sizeof(bd_port));
    signature->outputs = calloc(1, sizeof(bd_port));
    if (!signature->inputs || !signature->outputs)
        return bd_no_memory(b->err);
    bd_token_inputs in;
    BD_TRY(add_inputs(b, signature, &in));
    /* Only a table of positions has an end. */
    bd_value *padding = BD_BUILD(
        b, ".PaddingMask", .name = "attention_mask", BD_INPUTS(in.ids, in.mask, in.types),
        BD_ATTRIBUTES(BD_ATTR_INT("limit", model->embeddings.positions ? bd_usable_positions(model) : 0)));
    bd_value *x = bd_build_layers(b, &in, padding, bd_build_embeddings(b, &in), head == BD_HEAD_SEQUENCE);
    if (head != BD_HEAD_NONE)
        x = bd_build_head(b, head, x);
    BD_TRY(b->status);
    BD_TRY(add_output(b, head, x, signature));
    bd_graph_remove_dead(b->graph);
    return BD_OK;
}

static const char *find_prefix(const bd_safetensors *weights, const bd_transformer *model)
{
    char module[BD_WEIGHT_NAME_SIZE / 2];
    snprintf(module, sizeof module, "%s.0.%s", model->layer.list, model->layer.output.name);
    const char *prefix = bd_hub_find_prefix(weights, model, model->embeddings.words);
    prefix = prefix ? prefix : bd_hub_find_prefix(weights, model, module);
    return prefix ? prefix : "";
}

/* Many embedders were saved without the masked LM that their config still names. */
static bd_head find_head(const cJSON *config, const bd_safetensors *weights, const bd_transformer *model)
{
    bd_head head = bd_hub_default_head(config);
    const char *dense = model->head[head].dense.name;
    return head == BD_HEAD_MASKED_LM && dense && !bd_hub_find_prefix(weights, model, dense) ? BD_HEAD_NONE
                                                                                            : head;
}

bd_status bd_hub_read(const char *path, const bd_import_options *options, const bd_model_target *target,
                      bd_graph **graph, bd_signature *signature, bd_error *err)
{
    BD_AUTO(bd_safetensors) weights = NULL;
    BD_AUTO(cJSON) config = NULL;
    bd_transformer model;
    BD_TRY(bd_safetensors_open(path, &weights, err));
    if (read_config(path, &config, err) != BD_OK || bd_hub_describe(config, weights, &model, err) != BD_OK)
        return bd_error_prefix(err, CONFIG_FILE);
    bd_head head = options->head == BD_HEAD_AUTO ? find_head(config, weights, &model) : options->head;
    if (head != BD_HEAD_NONE && !model.head[head].output.name)
        return bd_fail(err, BD_UNSUPPORTED, "the family %s has no head %s; " BD_EXPORT_ADVICE,
                       bd_json_text(config, "model_type"), architectures[head]);

    BD_AUTO(bd_graph) built = calloc(1, sizeof *built);
    if (!built)
        return bd_no_memory(err);
    built->target = *target;
    built->stored_bytes = bd_safetensors_bytes(weights);
    __attribute__((cleanup(bd_signature_release))) bd_signature ports = {0};
    BD_TRY(
        build(&(bd_builder){built, weights, &model, find_prefix(weights, &model), .err = err}, head, &ports));
    *graph = BD_TAKE(built);
    *signature = ports;
    ports = (bd_signature){0};
    return BD_OK;
}
