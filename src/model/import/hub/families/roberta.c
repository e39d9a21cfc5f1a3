/* RoBERTa, XLM-RoBERTa and CamemBERT, which differ only in their tokenizers. */
#include "model/import/hub/family.h"

void bd_describe_roberta(bd_hub_settings *s, bd_transformer *model)
{
    bool is_original = strcmp(bd_hub_text(s, "model_type", ""), "roberta") == 0;
    *model = (bd_transformer){{"roberta."},      .vocabulary = is_original ? 50265 : 30522,
                              .width = 768,      .inner_width = 3072,
                              .layer_count = 12, .positions = 512,
                              .heads = 12,       .padding_id = 1};
    bd_describe_like_bert(s, model);
    model->embeddings.skips_padding = true;
    model->head[BD_HEAD_SEQUENCE] =
        (bd_head_names){{"classifier.dense"}, BD_TANH, .output = {"classifier.out_proj"}};
    model->head[BD_HEAD_MASKED_LM] =
        (bd_head_names){{"lm_head.dense"}, BD_GELU, "lm_head.layer_norm", {"lm_head.decoder"}, "lm_head"};
}
