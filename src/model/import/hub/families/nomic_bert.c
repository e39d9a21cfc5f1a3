/* NomicBERT: BERT with rotary positions and a gated feed-forward block. The published checkpoints were made
 * with Nomic's own code, so keys and weights each have two spellings. */
#include "model/import/hub/family.h"

static void refuse_other_variants(bd_hub_settings *s)
{
    for (const char *const *key = BD_NAMES(
             "causal", "prenorm", "parallel_block", "use_rms_norm", "qkv_proj_bias", "mlp_fc1_bias",
             "mlp_fc2_bias", "rotary_emb_interleaved", "scale_attn_by_inverse_layer_idx", "norm_mlp");
         *key; key++)
        bd_hub_require(s, *key, "false");
    bd_hub_require(s, "activation_function", "\"swiglu\"");
    bd_hub_require(s, "scale_attn_weights", "true");
    bd_hub_require(s, "rotary_emb_fraction", "1");
    bd_hub_require(s, "rotary_emb_scale_base", NULL);
    bd_hub_require(s, "moe_every_n_layers", "0");
}

static void name_weights(const bd_hub_settings *s, bd_transformer *model)
{
    if (bd_hub_find_prefix(s->weights, model, "layers.0.self_attn.o_proj")) {
        model->layer = (bd_layer_names){
            .list = "layers",
            .query = {"self_attn.q_proj", true},
            .key = {"self_attn.k_proj", true},
            .value = {"self_attn.v_proj", true},
            .output = {"self_attn.o_proj", true},
            .attention_norms.after = "post_attention_layernorm",
            .up = {"mlp.gate_proj", true},
            .multiplier = {"mlp.up_proj", true},
            .down = {"mlp.down_proj", true},
            .feed_forward_norms.after = "post_mlp_layernorm",
        };
        return;
    }
    model->embeddings.norm = "emb_ln";
    model->layer = (bd_layer_names){
        .list = "encoder.layers",
        .query = {"attn.Wqkv", true, 0, 3},
        .key = {"attn.Wqkv", true, 1, 3},
        .value = {"attn.Wqkv", true, 2, 3},
        .output = {"attn.out_proj", true},
        .attention_norms.after = "norm1",
        .up = {"mlp.fc12", true},
        .multiplier = {"mlp.fc11", true},
        .down = {"mlp.fc2", true},
        .feed_forward_norms.after = "norm2",
    };
}

void bd_describe_nomic_bert(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){
        .prefixes = {"nomic_bert.", "bert."},
        .vocabulary = 30528,
        .width = bd_hub_size(s, "n_embd", 768),
        .inner_width = bd_hub_size(s, "n_inner", 3072),
        .layer_count = bd_hub_size(s, "n_layer", 12),
        .positions = bd_hub_size(s, "n_positions", 2048),
        .heads = bd_hub_size(s, "n_head", 12),
        .head_depth = bd_hub_size(s, "head_dim", 0),
    };
    refuse_other_variants(s);
    bd_describe_like_bert(s, model);
    model->activation = bd_hub_activation(s, "hidden_act", BD_SILU);
    model->epsilon = bd_hub_number(s, "layer_norm_eps", bd_hub_number(s, "layer_norm_epsilon", 1e-12F));
    model->embeddings.positions = NULL;
    name_weights(s, model);
    model->head[BD_HEAD_MASKED_LM].activation = model->activation;
    model->head[BD_HEAD_MASKED_LM].norm = "cls.predictions.transform.layer_norm";

    bd_rotary *rotary = &model->rotary[false];
    *rotary = bd_hub_rotary(s, NULL, true,
                            bd_hub_number(s, "rope_theta", bd_hub_number(s, "rotary_emb_base", 1000)),
                            model->positions);
    if (!bd_hub_has(s, "rope_parameters") && !bd_hub_has(s, "rope_scaling")) {
        rotary->growth = bd_hub_number(s, "rotary_scaling_factor", 0);
        rotary->trained = bd_hub_size(s, "max_trained_positions", 2048);
    }
}
