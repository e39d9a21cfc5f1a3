#include "model/import/hub/family.h"

void bd_describe_distilbert(bd_hub_settings *s, bd_transformer *model)
{
    /* Its own names for the sizes give way to the usual ones. */
    *model = (bd_transformer){
        .prefixes = {"distilbert."},
        .vocabulary = 30522,
        .width = bd_hub_size(s, "dim", 768),
        .layer_count = bd_hub_size(s, "n_layers", 6),
        .positions = 512,
        .heads = bd_hub_size(s, "n_heads", 12),
        .activation = bd_hub_activation(s, "activation", BD_GELU),
        .epsilon = 1e-12F,
    };
    bd_hub_read_sizes(s, model);
    model->inner_width = bd_hub_size(s, "hidden_dim", 3072);
    model->embeddings = (bd_embeddings){.words = "embeddings.word_embeddings",
                                        .positions = "embeddings.position_embeddings",
                                        .norm = "embeddings.LayerNorm"};
    model->layer = (bd_layer_names){
        .list = "transformer.layer",
        .query = {"attention.q_lin"},
        .key = {"attention.k_lin"},
        .value = {"attention.v_lin"},
        .output = {"attention.out_lin"},
        .attention_norms.after = "sa_layer_norm",
        .up = {"ffn.lin1"},
        .down = {"ffn.lin2"},
        .feed_forward_norms.after = "output_layer_norm",
    };
    model->head[BD_HEAD_SEQUENCE] = (bd_head_names){{"pre_classifier"}, BD_RELU, .output = {"classifier"}};
    model->head[BD_HEAD_TOKENS] = (bd_head_names){.output = {"classifier"}};
    model->head[BD_HEAD_MASKED_LM] =
        (bd_head_names){{"vocab_transform"}, model->activation, "vocab_layer_norm", {"vocab_projector"}};
}
