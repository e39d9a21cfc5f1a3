#include "server/codec/text/lookup.h"

static const char *const routes[BD_TASK_COUNT] = {
    [BD_TASK_EMBED] = "/v1/embeddings, /embed, /v2/embed and /api/embed",
    [BD_TASK_RERANK] = "/v1/rerank, /v2/rerank and /rerank",
    [BD_TASK_CLASSIFY] = "/predict",
    [BD_TASK_ENTITIES] = "/predict",
    [BD_TASK_SPARSE] = "/embed_sparse",
};

bd_task bd_task_among(const bd_version *version, unsigned tasks)
{
    bd_task main_task = bd_version_text(version)->task;
    if (tasks & 1U << main_task)
        return main_task;
    for (bd_task task = BD_TASK_EMBED; task < BD_TASK_COUNT; task++)
        if (tasks & 1U << task && version->servables[task])
            return task;
    return BD_TASK_INFER;
}

bd_status bd_text_settle_name(const bd_repository *repository, nd_string *name, bd_error *err)
{
    const char *slash = memrchr(name->bytes, '/', name->size);
    if (!slash || bd_repository_resolve(repository, *name))
        return BD_OK;
    nd_string bare = {slash + 1, (size_t)(name->bytes + name->size - slash - 1)};
    const bd_entry *entry = bd_repository_entry(repository, bare);
    if (entry && entry->is_from_hub && entry->hub_id)
        return bd_fail(err, BD_NOT_FOUND, "no such model: \"%s\" is not served; the model \"%s\" is %s",
                       bd_quote(*name).text, entry->name, entry->hub_id);
    *name = entry ? bare : *name;
    return BD_OK;
}

static bd_status refuse_tensor_model(const bd_version *version, bd_error *err)
{
    const bd_error *refusal = &version->task_refusal;
    return bd_fail(err, BD_INVALID, "model \"%s\" takes tensors but not text: %s", version->name,
                   refusal->status != BD_OK ? refusal->message
                                            : "serve a folder that holds its tokenizer.json");
}

static bd_status find_named(const bd_repository *repository, nd_string name, unsigned tasks, bd_version **out,
                            bd_error *err)
{
    BD_TRY(bd_text_settle_name(repository, &name, err));
    bd_status status = bd_repository_find(repository, name, (nd_string){0}, out, err);
    if (status == BD_NOT_FOUND)
        bd_error_prefix(err, "no such model (GET /v1/models lists them)");
    BD_TRY(status);
    const bd_text_model *model = bd_version_text(*out);
    if (!model)
        return refuse_tensor_model(*out, err);
    if (bd_task_among(*out, tasks) != BD_TASK_INFER)
        return BD_OK;
    bool lacks_tokens = tasks & 1U << BD_TASK_TOKEN_VECTORS && model->task == BD_TASK_EMBED;
    return bd_fail(err, BD_INVALID, "model \"%s\" is %s%s; it serves %s", (*out)->name,
                   bd_task_model_noun(model->task),
                   lacks_tokens ? " that gives no vector for each token" : "", routes[model->task]);
}

/* How many models have one of `tasks`, as their main one if `is_main`. *found is the last. */
static size_t count_fitting(const bd_repository *repository, unsigned tasks, bool is_main, bd_version **found)
{
    size_t count = 0;
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        bd_version *version = bd_entry_text(entry);
        bd_task task = version ? bd_task_among(version, tasks) : BD_TASK_INFER;
        if (task != BD_TASK_INFER && (!is_main || task == bd_version_text(version)->task)) {
            *found = version;
            count++;
        }
    }
    return count;
}

static bd_status refuse_route(const bd_repository *repository, unsigned tasks, bd_error *err)
{
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        const bd_versions *versions = &entry->versions;
        if (versions->count && versions->items[0]->task_refusal.status != BD_OK) {
            refuse_tensor_model(versions->items[0], err);
            return bd_error_prefix(err, "no model serves this route");
        }
    }
    return bd_fail(err, BD_INVALID,
                   "no model serves this route, which needs the folder of %s with its tokenizer",
                   bd_task_model_noun((bd_task)__builtin_ctz(tasks)));
}

/* Which route a model serves is known only while it is loaded, and an answer must not depend on that. So a
 * request need name no model only while one takes text at all. Gives how many do, and the last. */
static size_t count_texts(const bd_repository *repository, const bd_entry **last)
{
    size_t count = 0;
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        if (bd_entry_text(entry) || bd_entry_is_text_on_demand(entry)) {
            *last = entry;
            count++;
        }
    }
    return count;
}

const bd_entry *bd_text_awaited(const bd_repository *repository, nd_string name)
{
    if (name.size)
        return bd_text_settle_name(repository, &name, &(bd_error){0}) == BD_OK
                   ? bd_repository_awaited(repository, name)
                   : NULL;
    const bd_entry *only = NULL;
    bool is_alone = repository->counts.texts_on_demand == 1 && count_texts(repository, &only) == 1;
    return is_alone && bd_entry_is_awaited(only) ? only : NULL;
}

bd_status bd_text_find(const bd_repository *repository, nd_string name, unsigned tasks,
                       const char *if_several, bd_version **out, bd_error *err)
{
    if (name.size)
        return find_named(repository, name, tasks, out, err);
    for (size_t i = 0; repository->counts.starting && i < repository->count; i++)
        if (repository->entries[i].is_starting) /* it may be the one that is meant */
            return bd_fail(err, BD_UNAVAILABLE, "the request names no model, and \"%s\" is not ready yet",
                           repository->entries[i].name);
    const bd_entry *last = NULL;
    size_t text_count = repository->counts.texts_on_demand ? count_texts(repository, &last) : 0;
    if (text_count > 1)
        return bd_fail(err, BD_INVALID, "%zu models take text, %s", text_count, if_several);
    if (last && bd_entry_is_awaited(last))
        return bd_entry_refuse(last, err);
    bd_version *found = NULL;
    size_t count = count_fitting(repository, tasks, true, &found);
    count = count ? count : count_fitting(repository, tasks, false, &found);
    if (!found)
        return refuse_route(repository, tasks, err);
    if (count > 1)
        return bd_fail(err, BD_INVALID, "%zu models serve this route, %s", count, if_several);
    *out = found;
    return BD_OK;
}

bd_status bd_text_find_for(const bd_repository *repository, bd_text_request *request, bd_version **out,
                           bd_error *err)
{
    request->awaited = bd_text_awaited(repository, request->model);
    return bd_text_find(repository, request->model, 1U << request->task, "and \"model\" is missing", out,
                        err);
}
