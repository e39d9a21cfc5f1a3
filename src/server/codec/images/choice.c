/* Which model a request for an image is meant for. */
#include "image/file.h"
#include "server/codec/images/images.h"
#include "server/codec/text/lookup.h"
#include "server/codec/text/tei.h"

static const bd_version *newest(const bd_entry *entry)
{
    return entry && entry->versions.count ? entry->versions.items[0] : NULL;
}

static bool has_image_files(const bd_version *version)
{
    return version && (version->servables[BD_TASK_IMAGE] || version->image_refusal.status != BD_OK);
}

/* An answer must not depend on what happens to be loaded, so any model on demand may be the one. */
static bool may_take_images(const bd_entry *entry)
{
    if (entry->is_on_demand && entry->is_wanted && !entry->is_foreign)
        return !entry->takes_text;
    return newest(entry) && newest(entry)->servables[BD_TASK_IMAGE];
}

static bool claims_unnamed(const bd_repository *repository, bool is_encoded)
{
    bool has_images = false, has_texts = false;
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        has_images |= has_image_files(newest(entry));
        has_texts |= bd_entry_text(entry) || bd_entry_is_text_on_demand(entry);
    }
    for (size_t i = 0; is_encoded && !has_images && i < repository->count; i++)
        has_images = may_take_images(&repository->entries[i]);
    return has_images && (is_encoded || !has_texts);
}

bool bd_images_claim(const bd_repository *repository, nd_string model, nd_string body, bd_image_request *out)
{
    bool is_file = bd_image_is_file(body), is_encoded = !is_file && bd_images_is_encoded(body);
    *out = (bd_image_request){model, .is_surely_image = is_file || is_encoded};
    if (is_file)
        return true;
    if (!model.size)
        return claims_unnamed(repository, is_encoded);
    if (bd_text_settle_name(repository, &model, &(bd_error){0}) != BD_OK)
        return false;
    const bd_entry *entry = bd_repository_resolve(repository, model);
    if (!entry || bd_entry_text(entry))
        return false;
    return bd_entry_is_awaited(entry) ? !entry->takes_text : is_encoded || has_image_files(newest(entry));
}

static bd_status refuse_model(const bd_version *version, bd_error *err)
{
    const bd_error *refusal = &version->image_refusal;
    return bd_fail(err, BD_INVALID, "model \"%s\" takes no images: %s", version->name,
                   refusal->status != BD_OK ? refusal->message
                                            : "that needs a folder with a preprocessor_config.json");
}

static bd_status name_only_model(const bd_repository *repository, nd_string *name, bd_error *err)
{
    size_t count = 0;
    const bd_version *refused = NULL;
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        if (entry->is_starting)
            return bd_fail(err, BD_UNAVAILABLE, "the request names no model, and \"%s\" is not ready yet",
                           entry->name);
        if (may_take_images(entry)) {
            *name = bd_string(entry->name);
            count++;
        } else if (has_image_files(newest(entry))) {
            refused = newest(entry);
        }
    }
    if (count > 1)
        return bd_fail(err, BD_INVALID, "%zu models may serve this route, " BD_TEI_IF_SEVERAL, count);
    if (count)
        return BD_OK;
    if (refused)
        return refuse_model(refused, err);
    return bd_fail(err, BD_INVALID,
                   "no model takes images: that needs a classifier's folder with a preprocessor_config.json");
}

static bd_status find(const bd_repository *repository, const bd_image_request *request, bd_version **out,
                      const bd_entry **awaited, bd_error *err)
{
    nd_string name = request->model;
    BD_TRY((name.size ? bd_text_settle_name : name_only_model)(repository, &name, err));
    *awaited = bd_repository_awaited(repository, name);
    BD_TRY(bd_repository_find(repository, name, (nd_string){0}, out, err));
    if ((*out)->servables[BD_TASK_IMAGE])
        return BD_OK;
    if (!request->is_surely_image && !has_image_files(*out)) /* it has only now been loaded */
        BD_TRY(bd_text_find(repository, name, 1U << BD_TASK_CLASSIFY, "", out, err));
    return refuse_model(*out, err);
}

const bd_image_api bd_images_api = {find, bd_images_read, bd_images_write};
