/* ELECTRA: BERT whose embeddings may be narrower than its layers. */
#include "model/import/hub/family.h"

void bd_describe_electra(bd_hub_settings *s, bd_transformer *model)
{
    *model = (bd_transformer){{"electra."},      .vocabulary = 30522, .width = 256, .inner_width = 1024,
                              .layer_count = 12, .positions = 512,    .heads = 4};
    bd_describe_like_bert(s, model);
    model->embeddings.width = bd_hub_size(s, "embedding_size", 128);
    model->embeddings.projection.name = "embeddings_project";
    model->head[BD_HEAD_SEQUENCE] =
        (bd_head_names){{"classifier.dense"}, BD_GELU, .output = {"classifier.out_proj"}};
    model->head[BD_HEAD_MASKED_LM] = (bd_head_names){
        {"generator_predictions.dense"}, BD_GELU, "generator_predictions.LayerNorm", {"generator_lm_head"}};
}
