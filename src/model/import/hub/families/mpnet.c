/* MPNet: RoBERTa with no token types, and with a bias on each score for the distance of its tokens. */
#include "model/import/hub/family.h"

void bd_describe_mpnet(bd_hub_settings *s, bd_transformer *model)
{
    bd_describe_roberta(s, model);
    model->prefixes[0] = "mpnet.";
    model->vocabulary = bd_hub_size(s, "vocab_size", 30527);
    model->padding_id = 1; /* whatever the config says */
    model->embeddings.type_count = 0;
    model->layer.query.name = "attention.attn.q";
    model->layer.key.name = "attention.attn.k";
    model->layer.value.name = "attention.attn.v";
    model->layer.output.name = "attention.attn.o";
    model->layer.attention_norms.after = "attention.LayerNorm";
    model->bucket_bias = "encoder.relative_attention_bias";
    model->bucket_count = bd_hub_whole(s, "relative_attention_num_buckets", BD_USED_BUCKETS, BD_USED_BUCKETS);
}
