/* DeBERTa-v2 and v3: BERT whose scores also compare each token with its distance to the other. */
#include "model/import/hub/family.h"

enum {
    FURTHEST_DISTANCE = 1 << 16 /* up to which float32 tells the last two buckets apart */
};

/* The value is a list, or a string such as "p2c|c2p". */
static bool lists(bd_hub_settings *s, const char *key, const char *word)
{
    const cJSON *value = bd_json_member(s->json, key);
    bool found = false;
    if (cJSON_IsArray(value)) {
        BD_JSON_EACH (item, value)
            found |= cJSON_IsString(item) && strcmp(item->valuestring, word) == 0;
        return found;
    }
    for (nd_string rest = bd_string(bd_hub_text(s, key, "")); rest.size;)
        found |= bd_string_is_word(bd_string_cut(&rest, '|'), word);
    return found;
}

static void describe_distances(bd_hub_settings *s, bd_transformer *model)
{
    bool has_keys = lists(s, "pos_att_type", "c2p"), has_queries = lists(s, "pos_att_type", "p2c");
    int64_t depth = model->head_depth ? model->head_depth : model->width / model->heads;
    model->score_divisor = (float)(depth * (1 + has_keys + has_queries));
    if (!bd_hub_flag(s, "relative_attention", false) || (!has_keys && !has_queries))
        return;
    bool shares = bd_hub_flag(s, "share_att_key", false);
    int64_t buckets = bd_hub_whole(s, "position_buckets", -1, -1);
    int64_t distance = bd_hub_whole(s, "max_relative_positions", -1, -1);
    bd_disentangled *relative = &model->disentangled;
    *relative = (bd_disentangled){
        .table = "encoder.rel_embeddings",
        .norm = lists(s, "norm_rel_ebd", "layer_norm") ? "encoder.LayerNorm" : NULL,
        .buckets = BD_MAX(buckets, 0),
        .max_distance = distance > 0 ? distance : model->positions,
    };
    if (has_keys)
        relative->keys.name = shares ? model->layer.key.name : "attention.self.pos_key_proj";
    if (has_queries)
        relative->queries.name = shares ? model->layer.query.name : "attention.self.pos_query_proj";
    if (relative->max_distance > FURTHEST_DISTANCE)
        bd_hub_refuse(s, distance > 0 ? "max_relative_positions" : "max_position_embeddings");
    if (buckets > 0 && (buckets % 2 || buckets < 4 || buckets / 2 >= relative->max_distance - 1))
        bd_hub_refuse(s, "position_buckets");
}

static void describe_convolution(bd_hub_settings *s, bd_transformer *model)
{
    int64_t size = bd_hub_whole(s, "conv_kernel_size", 0, 0), groups = bd_hub_size(s, "conv_groups", 1);
    if (size == 0)
        return;
    if (size % 2 == 0 || model->width % groups)
        bd_hub_refuse(s, size % 2 ? "conv_groups" : "conv_kernel_size");
    model->convolution = (bd_first_convolution){"encoder.conv.conv", "encoder.conv.LayerNorm", size, groups,
                                                bd_hub_activation(s, "conv_act", BD_TANH)};
}

void bd_describe_deberta(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){{"deberta."},      .vocabulary = 128100, .width = 1536, .inner_width = 6144,
                              .layer_count = 24, .positions = 512,     .heads = 24};
    bd_describe_like_bert(s, model);
    model->epsilon = bd_hub_number(s, "layer_norm_eps", 1e-7F);
    model->head_depth = bd_hub_size(s, "attention_head_size", 0);
    model->embeddings.width = bd_hub_size(s, "embedding_size", 0);
    model->embeddings.type_count = bd_hub_whole(s, "type_vocab_size", 0, 0);
    model->embeddings.projection = (bd_linear){"embeddings.embed_proj", .lacks_bias = true};
    model->embeddings.projects_before_norm = true;
    if (!bd_hub_flag(s, "position_biased_input", true))
        model->embeddings.positions = NULL;
    model->layer.query.name = "attention.self.query_proj";
    model->layer.key.name = "attention.self.key_proj";
    model->layer.value.name = "attention.self.value_proj";
    describe_distances(s, model);
    describe_convolution(s, model);

    model->head[BD_HEAD_SEQUENCE] = (bd_head_names){
        {"pooler.dense"}, bd_hub_activation(s, "pooler_hidden_act", BD_GELU), .output = {"classifier"}};
    if (!bd_hub_flag(s, "legacy", true)) {
        model->ties_words = true;
        model->head[BD_HEAD_MASKED_LM] = (bd_head_names){{"lm_predictions.lm_head.dense"},
                                                         model->activation,
                                                         "lm_predictions.lm_head.LayerNorm",
                                                         {"lm_predictions.lm_head"}};
    }
}
