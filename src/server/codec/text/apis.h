/* src/server/codec/text/apis.h: the APIs that take text, each a codec over the same tasks. Safe from any
 * thread. Their readers unescape strings where they lie in the body. */
#pragma once

#include "serving/tasks/text_call.h"

/* openai.c: /v1/embeddings and /v1/rerank. */
extern const bd_text_api bd_v1_api;
void bd_v1_write_model(const bd_version *version, bd_bytes *out);
void bd_v1_write_models(const bd_repository *repository, bd_bytes *out);

/* cohere.c. The first only embeds. */
extern const bd_text_api bd_cohere_v1_api, bd_cohere_v2_api;

/* ollama.c: /api/embed, and /api/embeddings for one text. */
extern const bd_text_api bd_ollama_api, bd_ollama_prompt_api;
const bd_entry *bd_ollama_awaited(const bd_repository *repository, nd_string name); /* as bd_text_awaited */
void bd_ollama_write_models(const bd_repository *repository, bool only_loaded, bd_bytes *out);
BD_MUST_USE bd_status bd_ollama_show(const bd_repository *repository, nd_string name, bd_bytes *out,
                                     bd_error *err);

/* tei.c: Text Embeddings Inference. With BD_TASK_INFER, the body and the model decide the task. */
extern const bd_text_api bd_tei_api, bd_tei_similarity_api;

/* tei_writer.c */
BD_MUST_USE bd_status bd_tei_info(const bd_repository *repository, nd_string name, const bd_config *config,
                                  bd_bytes *out, bd_error *err);
