#include "serving/catalog/manifest.h"

#include <errno.h>
#include <stdio.h>

#include "model/import/hub/hub.h"
#include "model/import/hub/safetensors.h"

enum {
    LARGEST_CONFIG = 1 << 20
};

/* *stamp changes with its text. */
static bd_status read_config(bd_manifest *manifest, const bd_source *source, const char *override,
                             uint64_t *stamp, bd_error *err)
{
    if (override && strlen(override) > LARGEST_CONFIG)
        return bd_fail(err, BD_TOO_LARGE, "a config may have %d bytes", LARGEST_CONFIG);
    char path[PATH_MAX];
    BD_AUTO_BYTES file = {0};
    if (!override && source->is_folder && !source->copy &&
        bd_files_stat(source->path, BD_CONFIG_FILE, path, NULL) != ENOENT)
        BD_TRY(bd_files_read_text(source->path, BD_CONFIG_FILE, LARGEST_CONFIG, &file, err));
    nd_string text = override ? bd_string(override) : bd_view(&file);
    const char *origin = override                             ? "the load call's config"
                         : source->is_folder && !source->copy ? path
                                                              : source->path;
    manifest->has_config = text.size > 0;
    *stamp = bd_string_stamp(text);
    return bd_tree_read(&manifest->config, &inference__model_config__descriptor, text, origin, err);
}

bool bd_config_is_ensemble(const bd_model_config *config)
{
    return config->ensemble_scheduling || strcasecmp(config->platform, BD_ENSEMBLE_PLATFORM) == 0;
}

static bd_status check_kind(const bd_model_config *config, bd_error *err)
{
    if (bd_config_is_ensemble(config))
        return BD_OK;
    if (*config->backend && strcasecmp(config->backend, BD_BACKEND) != 0)
        return bd_fail(err, BD_UNSUPPORTED, "its backend is \"%s\", and batchd runs ONNX models",
                       config->backend);
    if (*config->platform && strcasecmp(config->platform, BD_PLATFORM) != 0)
        return bd_fail(err, BD_UNSUPPORTED, "its platform is \"%s\", and batchd runs ONNX models",
                       config->platform);
    if (config->n_batch_input)
        return bd_fail(err, BD_UNSUPPORTED,
                       "it uses batch_input, and batchd gives a model only a request's inputs");
    if (config->n_batch_output)
        return bd_fail(err, BD_UNSUPPORTED,
                       "it uses batch_output, and batchd does not shape outputs after inputs");
    return BD_OK;
}

static bool leaves_folder(const char *name)
{
    bool leaves = *name == '/';
    for (const char *part = name; *part; part += strspn(part, "/")) {
        size_t size = strcspn(part, "/");
        leaves |= bd_string_is((nd_string){part, size}, "..");
        part += size;
    }
    return leaves;
}

static bd_status check_file_name(const bd_tree *tree, const char *name, bool has_folder, bd_error *err)
{
    if (!*name || (has_folder && !leaves_folder(name)))
        return BD_OK;
    bd_error_set(err, BD_INVALID, "expected a file inside the model's folder, but got \"%s\"%s",
                 bd_quote(bd_string(name)).text,
                 has_folder ? "" : " for a model that has no folder of its own");
    return bd_tree_locate(tree, name, err);
}

/* A load call may bring the config, so no file that it names is so much as looked at before this. */
static bd_status check_file_names(const bd_source *source, const bd_tree *tree, bd_error *err)
{
    const bd_model_config *config = tree->root;
    BD_TRY(check_file_name(tree, config->default_model_filename, true, err)); /* a lone file ignores it */
    for (size_t i = 0; i < config->n_output; i++)
        BD_TRY(check_file_name(tree, config->output[i]->label_filename, source->is_folder, err));
    for (size_t i = 0; i < config->n_model_warmup; i++) {
        for (size_t j = 0; j < config->model_warmup[i]->n_inputs; j++) {
            const Inference__WarmupInput *input = config->model_warmup[i]->inputs[j]->value;
            if (input && input->source_case == INFERENCE__WARMUP_INPUT__SOURCE_INPUT_DATA_FILE)
                BD_TRY(check_file_name(tree, input->input_data_file, source->is_folder, err));
        }
    }
    for (size_t i = 0; config->sequence_batching && i < config->sequence_batching->n_state; i++) {
        const Inference__SequenceState *state = config->sequence_batching->state[i];
        for (size_t j = 0; j < state->n_initial_state; j++)
            if (state->initial_state[j]->source_case == INFERENCE__INITIAL_STATE__SOURCE_DATA_FILE)
                BD_TRY(check_file_name(tree, state->initial_state[j]->data_file, source->is_folder, err));
    }
    return BD_OK;
}

/* Where a config names no backend, Triton goes by the name of the model's file. */
static bd_status check_other_files(bd_manifest *manifest, bd_error *err)
{
    static const char *const others[] = {"model.plan",     "model.pt",  "model.py",
                                         "model.graphdef", "model.xml", "model.savedmodel/saved_model.pb"};
    for (size_t i = 0; i < BD_COUNT(others); i++) {
        BD_AUTO_VERSION_FILES files = {0};
        manifest->is_foreign = bd_files_find_versions(manifest->folder, others[i], &files) == 0;
        if (manifest->is_foreign)
            return bd_fail(err, BD_UNSUPPORTED, "it holds %s, and batchd runs ONNX models", others[i]);
    }
    return BD_OK;
}

static bd_status find_versions(bd_manifest *manifest, const bd_source *source, const bd_model_config *config,
                               bd_error *err)
{
    const char *filename = config->default_model_filename;
    /* What other programs have added to a snapshot does not change what hf:// serves. */
    int error =
        bd_config_is_ensemble(config) ? bd_files_find_version_folders(source->path, &manifest->versions)
        : source->copy && !*filename  ? bd_files_add_version(&manifest->versions, "1", source->copy->weights)
        : !source->is_folder          ? bd_files_add_version(&manifest->versions, "1", source->path)
        : *filename                   ? bd_files_find_versions(source->path, filename, &manifest->versions)
                                      : bd_files_find_model(source->path, &manifest->versions);
    if (error && error != ENOENT)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", source->path, strerror(error));
    /* Beside a model.py or the like, safetensors are the weights of that. */
    bool may_be_anothers = error || (!*filename && !source->is_named && manifest->has_config &&
                                     bd_is_safetensors(manifest->versions.items[0].path));
    if (may_be_anothers && !*config->backend && !*config->platform)
        BD_TRY(check_other_files(manifest, err));
    if (!error)
        return BD_OK;
    if (!*filename)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", source->path, bd_files_describe_lack(source->path));
    return bd_fail(err, BD_NOT_FOUND, "%s: expected %s or VERSION/%s in it", source->path, filename,
                   filename);
}

/* `place` counts from the highest version. */
static bool is_chosen(const Inference__VersionPolicy *policy, const bd_version_file *file, size_t place)
{
    switch (policy ? policy->choice_case : INFERENCE__VERSION_POLICY__CHOICE__NOT_SET) {
    case INFERENCE__VERSION_POLICY__CHOICE_SPECIFIC:
        for (size_t i = 0; i < policy->specific->n_versions; i++)
            if (policy->specific->versions[i] == strtoll(file->number, NULL, 10))
                return true;
        return false;
    case INFERENCE__VERSION_POLICY__CHOICE_ALL:
        return true;
    case INFERENCE__VERSION_POLICY__CHOICE_LATEST:
        return place == 0 || place < policy->latest->num_versions;
    default:
        return place == 0;
    }
}

static bd_status choose_versions(bd_version_files *files, const bd_tree *tree, bd_error *err)
{
    const Inference__VersionPolicy *policy = ((const bd_model_config *)tree->root)->version_policy;
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (is_chosen(policy, &files->items[i], i))
            files->items[kept++] = files->items[i];
        else
            free(files->items[i].path);
    }
    files->count = kept;
    if (kept || !policy)
        return BD_OK;
    bd_error_set(err, BD_INVALID, "version_policy: none of the versions that it names is there");
    return bd_tree_locate(tree, policy, err);
}

/* A repository may hold other programs' checkpoints. Any other fault is left for the load to report. */
static bd_status check_family(bd_manifest *manifest, const bd_source *source, bd_error *err)
{
    if (source->is_named || !manifest->versions.count)
        return BD_OK;
    for (size_t i = 0; i < manifest->versions.count; i++) {
        const char *path = manifest->versions.items[i].path;
        bd_status status = bd_is_safetensors(path) ? bd_hub_check_family(path, err) : BD_OK;
        if (status != BD_UNSUPPORTED && status != BD_NOT_FOUND)
            return BD_OK;
    }
    manifest->is_foreign = true;
    return err->status = BD_UNSUPPORTED;
}

static void stamp_versions(bd_manifest *manifest, const bd_source *source, uint64_t shared)
{
    const bd_model_config *config = manifest->config.root;
    for (size_t i = 0; i < config->n_output; i++)
        if (*config->output[i]->label_filename)
            shared += bd_files_stamp(manifest->folder, config->output[i]->label_filename);
    if (config->n_model_warmup)
        shared += bd_files_stamp(manifest->folder, "warmup");
    if (config->sequence_batching && source->is_folder)
        shared += bd_files_stamp(manifest->folder, "initial_state");
    for (size_t i = 0; i < manifest->versions.count; i++) {
        bd_version_file *file = &manifest->versions.items[i];
        file->stamp = shared + bd_string_stamp(bd_string(file->path));
        file->stamp +=
            source->is_folder
                ? bd_files_stamp(manifest->folder, manifest->versions.are_numbered ? file->number : ".")
                : bd_files_stamp_path(file->path);
        manifest->stamp += file->stamp;
    }
}

static bd_status read_files(bd_manifest *manifest, const bd_source *source, const char *override,
                            bd_error *err)
{
    if (source->error)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", source->path, strerror(source->error));
    const bd_tree *tree = &manifest->config;
    uint64_t stamp;
    BD_TRY(read_config(manifest, source, override, &stamp, err));
    manifest->is_foreign = check_kind(tree->root, err) != BD_OK;
    if (manifest->is_foreign)
        return BD_UNSUPPORTED;
    BD_TRY(check_file_names(source, tree, err));
    BD_TRY(find_versions(manifest, source, tree->root, err));
    BD_TRY(choose_versions(&manifest->versions, tree, err));
    BD_TRY(check_family(manifest, source, err));
    stamp_versions(manifest, source, stamp);
    return BD_OK;
}

bd_status bd_manifest_read(bd_manifest *manifest, const bd_source *source, const char *override,
                           bd_error *err)
{
    *manifest = (bd_manifest){.name = source->name, .hub_id = source->hub_id, .folder = source->path};
    bd_status status = read_files(manifest, source, override, err);
    if (status != BD_OK)
        manifest->stamp = bd_string_stamp(bd_string(err->message));
    return status;
}

void bd_manifest_release(bd_manifest *manifest)
{
    bd_tree_release(&manifest->config);
    bd_version_files_release(&manifest->versions);
}
