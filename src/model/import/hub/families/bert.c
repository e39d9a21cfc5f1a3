#include "model/import/hub/family.h"

void bd_describe_like_bert(bd_hub_settings *s, bd_transformer *model)
{
    bd_hub_read_sizes(s, model);
    bd_hub_require(s, "position_embedding_type", "\"absolute\"");
    bd_hub_require(s, "is_decoder", "false");
    model->activation = bd_hub_activation(s, "hidden_act", BD_GELU);
    model->epsilon = bd_hub_number(s, "layer_norm_eps", 1e-12F);
    model->embeddings = (bd_embeddings){
        .words = "embeddings.word_embeddings",
        .positions = "embeddings.position_embeddings",
        .types = "embeddings.token_type_embeddings",
        .norm = "embeddings.LayerNorm",
        .type_count = bd_hub_whole(s, "type_vocab_size", 0, 2),
    };
    model->layer = (bd_layer_names){
        .list = "encoder.layer",
        .query = {"attention.self.query"},
        .key = {"attention.self.key"},
        .value = {"attention.self.value"},
        .output = {"attention.output.dense"},
        .attention_norms.after = "attention.output.LayerNorm",
        .up = {"intermediate.dense"},
        .down = {"output.dense"},
        .feed_forward_norms.after = "output.LayerNorm",
    };
    model->head[BD_HEAD_SEQUENCE] = (bd_head_names){{".pooler.dense"}, BD_TANH, .output = {"classifier"}};
    model->head[BD_HEAD_TOKENS] = (bd_head_names){.output = {"classifier"}};
    model->head[BD_HEAD_MASKED_LM] = (bd_head_names){
        .dense = {"cls.predictions.transform.dense"},
        .activation = model->activation,
        .norm = "cls.predictions.transform.LayerNorm",
        .output = {"cls.predictions.decoder"},
        .tied_bias = "cls.predictions",
    };
}

void bd_describe_bert(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){{"bert."},         .vocabulary = 30522, .width = 768, .inner_width = 3072,
                              .layer_count = 12, .positions = 512,    .heads = 12};
    bd_describe_like_bert(s, model);
}
