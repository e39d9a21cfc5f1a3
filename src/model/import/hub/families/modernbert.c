/* ModernBERT: norms before each half of a layer, rotary positions, and a window in most layers. */
#include "model/import/hub/family.h"

static void describe_heads(bd_hub_settings *s, bd_transformer *model)
{
    bd_head_names head = {{"head.dense", !bd_hub_flag(s, "classifier_bias", false)},
                          bd_hub_activation(s, "classifier_activation", BD_GELU),
                          "head.norm",
                          {"classifier"}};
    model->head[BD_HEAD_SEQUENCE] = model->head[BD_HEAD_TOKENS] = head;
    head.output = (bd_linear){"decoder", !bd_hub_flag(s, "decoder_bias", true)};
    model->head[BD_HEAD_MASKED_LM] = head;
    if (strcmp(bd_hub_text(s, "classifier_pooling", "cls"), "mean") == 0)
        model->summary = BD_MEAN_OF_TOKENS;
    else
        bd_hub_require(s, "classifier_pooling", "\"cls\"");
}

void bd_describe_modernbert(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){{"model."},        .vocabulary = 50368, .width = 768, .inner_width = 1152,
                              .layer_count = 22, .positions = 8192,   .heads = 12};
    bd_hub_read_sizes(s, model);
    model->activation = bd_hub_activation(s, "hidden_activation", BD_GELU);
    model->norm_kind = bd_hub_flag(s, "norm_bias", false) ? BD_LAYER_NORM : BD_LAYER_NORM_NO_BIAS;
    model->epsilon = bd_hub_number(s, "norm_eps", 1e-5F);
    model->embeddings = (bd_embeddings){.words = "embeddings.tok_embeddings", .norm = "embeddings.norm"};
    bool plain = !bd_hub_flag(s, "attention_bias", false), plain_mlp = !bd_hub_flag(s, "mlp_bias", false);
    model->layer = (bd_layer_names){
        .list = "layers",
        .attention_norms.before = "attn_norm",
        .query = {"attn.Wqkv", plain, 0, 3},
        .key = {"attn.Wqkv", plain, 1, 3},
        .value = {"attn.Wqkv", plain, 2, 3},
        .output = {"attn.Wo", plain},
        .feed_forward_norms.before = "mlp_norm",
        .up = {"mlp.Wi", plain_mlp, 0, 2},
        .multiplier = {"mlp.Wi", plain_mlp, 1, 2},
        .down = {"mlp.Wo", plain_mlp},
    };
    model->first_layer_lacks_norm = true;
    model->final_norm = "final_norm";

    int64_t period = bd_hub_size(s, "global_attn_every_n_layers", 3);
    for (int64_t i = 0; i < BD_MOST_LAYERS; i++)
        model->is_windowed[i] = i % period != 0;
    bd_hub_read_layer_types(s, model);
    model->window = bd_hub_whole(s, "sliding_window", 0, bd_hub_size(s, "local_attention", 128) / 2);
    float global = bd_hub_number(s, "global_rope_theta", 160000);
    float local =
        bd_hub_is_null(s, "local_rope_theta") ? global : bd_hub_number(s, "local_rope_theta", 10000);
    model->rotary[false] = bd_hub_rotary(s, "full_attention", true, global, model->positions);
    model->rotary[true] = bd_hub_rotary(s, "sliding_attention", true, local, model->positions);
    describe_heads(s, model);
}
