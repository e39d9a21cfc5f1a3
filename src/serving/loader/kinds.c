#include "serving/loader/kinds.h"

#include "serving/ensemble/ensemble.h"
#include "serving/images/image_model.h"
#include "serving/sequences/stateful_model.h"
#include "serving/tasks/text_model.h"

/* Each comes after those that it builds on. The first to add a servable for tensors has claimed the files, so
 * a kind that is not a plain ONNX model goes before bd_model_kind. */
static const bd_servable_kind *const kinds[] = {&bd_ensemble_kind, &bd_stateful_kind, &bd_model_kind,
                                                &bd_text_kind, &bd_image_kind};

bd_status bd_version_load(const bd_load_options *options, bd_version **out, bd_error *err)
{
    size_t name_size = strlen(options->manifest->name) + 1;
    const char *hub_id = options->manifest->hub_id;
    size_t id_size = hub_id ? strlen(hub_id) + 1 : 0;
    BD_AUTO(bd_version) version = calloc(1, sizeof *version + name_size + id_size);
    if (!version)
        return bd_no_memory(err);
    version->references = 1;
    version->stamp = options->file->stamp;
    memcpy(version->number, options->file->number, sizeof version->number);
    memcpy(version->name, options->manifest->name, name_size);
    version->hub_id = hub_id ? memcpy(version->name + name_size, hub_id, id_size) : NULL;
    for (size_t i = 0; i < BD_COUNT(kinds); i++)
        BD_TRY(kinds[i]->load(version, options, err));
    *out = BD_TAKE(version);
    return BD_OK;
}

bool bd_kinds_suggest_text(const bd_source *source)
{
    if (source->copy && source->copy->state == BD_COPY_MISSING)
        return true;
    if (!source->is_folder)
        return false;
    char folder[PATH_MAX];
    BD_AUTO_MANIFEST manifest = {.folder = source->path};
    bool is_found = bd_files_find_model(source->path, &manifest.versions) == 0;
    return bd_text_settings_find(&manifest, is_found ? manifest.versions.items[0].number : "1", folder);
}

uint64_t bd_kinds_stamp(const char *folder, bool has_versions)
{
    if (!has_versions) /* its own stamp covers all but what may lie beside it */
        return bd_image_kind.stamp(folder);
    uint64_t stamp = 0;
    for (size_t i = 0; i < BD_COUNT(kinds); i++)
        stamp += kinds[i]->stamp ? kinds[i]->stamp(folder) : 0;
    return stamp;
}
