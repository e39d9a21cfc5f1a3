/* Qwen2 and Qwen3: causal, with RMS norms before each half of a layer, rotary positions, and heads that share
 * their keys and values. */
#include "model/import/hub/family.h"

static void describe_windows(bd_hub_settings *s, bd_transformer *model)
{
    bool slides = bd_hub_flag(s, "use_sliding_window", false) && !bd_hub_is_null(s, "sliding_window");
    int64_t first = bd_hub_whole(s, "max_window_layers", 0, 28);
    for (int64_t i = 0; i < BD_MOST_LAYERS; i++)
        model->is_windowed[i] = slides && i >= first;
    bd_hub_read_layer_types(s, model);
    if (slides)
        model->window = bd_hub_size(s, "sliding_window", 4096) - model->is_causal;
    else if (memchr(model->is_windowed, true, sizeof model->is_windowed))
        bd_hub_fail(s, BD_INVALID,
                    "\"layer_types\" has sliding_attention, but \"use_sliding_window\" and "
                    "\"sliding_window\" give no window");
}

void bd_describe_like_qwen(bd_hub_settings *s, bd_transformer *model)
{
    bd_hub_read_sizes(s, model);
    model->prefixes[0] = "model.";
    model->key_heads = bd_hub_is_null(s, "num_key_value_heads")
                           ? 0
                           : bd_hub_size(s, "num_key_value_heads", model->key_heads);
    model->head_depth = bd_hub_size(s, "head_dim", model->head_depth);
    model->is_causal = bd_hub_flag(s, "is_causal", true);
    model->norm_kind = BD_RMS_NORM;
    model->epsilon = bd_hub_number(s, "rms_norm_eps", 1e-6F);
    model->embeddings.words = "embed_tokens";
    bool plain = !bd_hub_flag(s, "attention_bias", false);
    model->layer = (bd_layer_names){
        .list = "layers",
        .attention_norms.before = "input_layernorm",
        .query = {"self_attn.q_proj", plain},
        .key = {"self_attn.k_proj", plain},
        .value = {"self_attn.v_proj", plain},
        .output = {"self_attn.o_proj", plain},
        .query_norm = "self_attn.q_norm",
        .key_norm = "self_attn.k_norm",
        .feed_forward_norms.before = "post_attention_layernorm",
        .up = {"mlp.gate_proj", true},
        .multiplier = {"mlp.up_proj", true},
        .down = {"mlp.down_proj", true},
    };
    model->final_norm = "norm";
    model->summary = BD_LAST_TOKEN;
    model->head[BD_HEAD_SEQUENCE].output = (bd_linear){"score", true};
    model->head[BD_HEAD_TOKENS].output =
        (bd_linear){"score", !bd_hub_flag(s, "token_classification_bias", true)};
}

void bd_describe_qwen3(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){.vocabulary = 151936,
                              .width = 4096,
                              .inner_width = 22016,
                              .layer_count = 32,
                              .positions = 32768,
                              .heads = 32,
                              .key_heads = 32,
                              .head_depth = 128,
                              .padding_id = -1};
    bd_describe_like_qwen(s, model);
    model->activation = bd_hub_activation(s, "hidden_act", BD_SILU);
    describe_windows(s, model);
    model->rotary[false] = model->rotary[true] =
        bd_hub_rotary(s, NULL, true, bd_hub_number(s, "rope_theta", 10000), model->positions);
}

void bd_describe_qwen2(bd_hub_settings *s, bd_transformer *model)
{
    bd_describe_qwen3(s, model);
    bd_layer_names *layer = &model->layer;
    model->head_depth = bd_hub_size(s, "head_dim", 0);
    layer->query_norm = layer->key_norm = NULL;
    layer->query.lacks_bias = layer->key.lacks_bias = layer->value.lacks_bias = false;
    layer->output.lacks_bias = true;
}
