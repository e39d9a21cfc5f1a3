#include "serving/tasks/task.h"

static const bd_text_task *const tasks[BD_TASK_COUNT] = {
    [BD_TASK_EMBED] = &bd_embed_task,
    [BD_TASK_RERANK] = &bd_rerank_task,
    [BD_TASK_CLASSIFY] = &bd_classify_task,
    [BD_TASK_ENTITIES] = &bd_entities_task,
    [BD_TASK_TOKEN_VECTORS] = &bd_token_vectors_task,
    [BD_TASK_SPARSE] = &bd_sparse_task,
    [BD_TASK_TOKENIZE] = &bd_tokenize_task,
};

const bd_text_task *bd_text_task_of(bd_task task)
{
    return tasks[task];
}

const char *bd_task_name(bd_task task)
{
    return tasks[task] ? tasks[task]->name : "infer";
}

const char *bd_task_model_noun(bd_task task)
{
    return tasks[task] ? tasks[task]->model_noun : "a model";
}
