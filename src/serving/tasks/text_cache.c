#include "serving/tasks/text_cache.h"

#include "serving/tasks/task.h"

enum {
    TEXT_TAG = 2, /* 0 and 1 are those of tensors */
    TOKENS_TAG = 4,
    KIND_SHIFT = 8,
    SKIPPED_SHIFT = 16,
};

static bd_cache_key key_of(const bd_text_model *model, const bd_text_request *request, size_t index,
                           nd_array ids[2])
{
    bd_sequence sequence = bd_text_request_sequence(request, model, index);
    for (size_t i = 0; i < BD_COUNT(sequence.ids); i++)
        ids[i] = nd_borrow((void *)sequence.ids[i], ND_I32, ND_SHAPE((int64_t)sequence.counts[i]));
    bd_cache_key key = {ids, sequence.counts[1] ? 2 : 1,
                        (bd_text_task_of(request->task)->reads_tokens ? TOKENS_TAG : TEXT_TAG) |
                            (uint64_t)sequence.kind << KIND_SHIFT |
                            (uint64_t)request->readout.skipped_tokens << SKIPPED_SHIFT};
    bd_cache_hash(model->servable.cache, &key);
    return key;
}

bd_cache_entry *bd_text_cache_find(const bd_text_model *model, const bd_text_request *request, size_t index)
{
    nd_array ids[2];
    bd_cache_key key = key_of(model, request, index, ids);
    return bd_cache_find(model->servable.cache, &key);
}

void bd_text_cache_add(const bd_text_model *model, const bd_text_request *request, size_t index,
                       const nd_array *features)
{
    nd_array ids[2];
    bd_cache_key key = key_of(model, request, index, ids);
    bd_cache_add(model->servable.cache, &key, features, 1);
}
