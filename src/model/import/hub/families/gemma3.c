/* Gemma 3's text model: Qwen3 with norms after each half of a layer too, and a window in most layers. */
#include <math.h>

#include "model/import/hub/family.h"

void bd_describe_gemma3(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){.vocabulary = 262208,
                              .width = 2304,
                              .inner_width = 9216,
                              .layer_count = 26,
                              .positions = 131072,
                              .heads = 8,
                              .key_heads = 4,
                              .head_depth = 256};
    bd_describe_like_qwen(s, model);
    bd_hub_require(s, "attn_logit_softcapping", NULL);
    model->activation = bd_hub_activation(s, "hidden_activation", BD_GELU_TANH);
    model->norm_kind = BD_RMS_NORM_PLUS_ONE;
    model->embeddings.factor = sqrtf((float)model->width);
    model->layer.attention_norms.on_result = "post_attention_layernorm";
    model->layer.feed_forward_norms = (bd_norms){"pre_feedforward_layernorm", "post_feedforward_layernorm"};
    model->score_divisor = (float)bd_hub_size(s, "query_pre_attn_scalar", 256);

    int64_t period = bd_hub_size(s, "sliding_window_pattern", 6);
    for (int64_t i = 0; i < BD_MOST_LAYERS; i++)
        model->is_windowed[i] = (i + 1) % period != 0;
    bd_hub_read_layer_types(s, model);
    bool is_bidirectional = bd_hub_flag(s, "use_bidirectional_attention", false);
    int64_t window = bd_hub_size(s, "sliding_window", 4096);
    model->is_causal &= !is_bidirectional;
    model->window = is_bidirectional ? window / 2 : window - model->is_causal;
    model->rotary[false] =
        bd_hub_rotary(s, "full_attention", true, bd_hub_number(s, "rope_theta", 1e6F), model->positions);
    model->rotary[true] = bd_hub_rotary(s, "sliding_attention", false,
                                        bd_hub_number(s, "rope_local_base_freq", 1e4F), model->positions);
}
