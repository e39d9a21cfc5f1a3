/* src/serving/tasks/task.h: all that one task has of its own. Each is a file of this folder, and a row in
 * task.c. Its functions are called from any thread. */
#pragma once

#include "serving/tasks/reading.h"

/* The memory of an answer, as far as it is known before the model runs. */
typedef struct bd_answer_plan {
    size_t slot_size;    /* for each text; that of a bd_text_result unless the task sets another */
    size_t result_bytes; /* that all the results will hold; 0 has each reserve its own */
} bd_answer_plan;

typedef struct bd_text_task {
    const char *name;       /* as /v1/models has it */
    const char *model_noun; /* a model that serves it */
    const char *verb;       /* what that does with texts, for the log */

    bool runs_model;
    bool has_query; /* each text is the second of a pair */
    bool takes_pairs, takes_ids;
    bool reads_tokens; /* its features are a row for each token, and not one for the text */
    bool needs_places; /* of the tokens in their texts */
    bool has_results;  /* its slots are bd_text_result, which begin as all zeros */

    /* May be NULL. For a request that has its ids: settles its readout, and its item_count if that is known.
     */
    bd_status (*plan)(bd_text_request *request, const bd_text_model *model, bd_answer_plan *plan,
                      bd_error *err);

    /* Fills the slot of one text. Calls for several texts may overlap. */
    bd_status (*read)(const bd_reading *reading, void *slot, bd_error *err);

    /* May be NULL. Once all the slots are filled. */
    void (*finish)(const bd_text_request *request, void *slots);
} bd_text_task;

extern const bd_text_task bd_embed_task, bd_rerank_task, bd_classify_task, bd_entities_task,
    bd_token_vectors_task, bd_sparse_task, bd_tokenize_task;

/* For any task but BD_TASK_INFER. */
const bd_text_task *bd_text_task_of(bd_task task);

/* Sorts at least one label by its logit, the largest first, and makes scores of those. */
void bd_rank_labels(bd_score_function function, bd_label_score *labels, size_t count);
