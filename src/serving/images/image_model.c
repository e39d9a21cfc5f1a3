#include "serving/images/image_model.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "core/ops/copy.h"
#include "serving/images/image_call.h"

enum {
    PROBED_SIDE = 224
};

bd_status bd_image_model_prepare(const bd_image_model *model, const nd_array *pixel_values, bd_infer *infer,
                                 bd_request *request, bd_error *err)
{
    const bd_signature *signature = model->servable.signature;
    BD_TRY(bd_infer_init(infer, signature, NULL, err));
    if (signature->inputs[0].dtype == ND_F32)
        infer->inputs[0] = nd_retain(pixel_values);
    else
        BD_TRY(nd_converted(pixel_values, signature->inputs[0].dtype, &infer->inputs[0], ND_HOST(err)));
    BD_TRY(bd_infer_seal(infer, false, err));
    BD_TRY(bd_served_model_admit(model->served, infer, err));
    return bd_request_prepare(request, model->served->model, infer, err);
}

static bool takes_pixels(const bd_signature *signature)
{
    const bd_port *input = signature->inputs;
    return bd_listed_inputs(signature) == 1 &&
           ND_TYPE(input->dtype) & (ND_FLOATS | ND_TYPE(ND_F16) | ND_TYPE(ND_BF16)) &&
           (input->shape.rank == 4 || input->shape.rank < 0);
}

static bd_status check_input(const bd_image_model *model, bd_error *err)
{
    bd_image_plan plan;
    BD_TRY(bd_image_processor_plan(&model->processor, PROBED_SIDE, PROBED_SIDE, &plan, err));
    if (model->processor.rule == BD_SIZE_KEPT && !model->processor.crop_count)
        return BD_OK; /* its clients know the size */
    ND_AUTO blank = {0};
    BD_AUTO_INFER infer = {0};
    BD_TRY(nd_empty(ND_F32, &plan.shape, ND_C, &blank, ND_HOST(err)));
    memset(blank.data, 0, (size_t)nd_count(&blank) * sizeof(float));
    if (bd_image_model_prepare(model, &blank, &infer, &(bd_request){0}, err) != BD_OK)
        return bd_error_prefix(err, "the model does not take what " BD_PROCESSOR_SETTINGS " makes");
    return BD_OK;
}

static bd_status bind_output(bd_image_model *model, bd_architecture *architecture, bd_error *err)
{
    const bd_signature *signature = model->servable.signature;
    const bd_error *unread = &architecture->label_error;
    if (unread->status != BD_OK)
        return bd_fail(err, unread->status, BD_MODEL_SETTINGS ": %s", unread->message);
    size_t count = architecture->labels.count;
    bool is_named = bd_port_find(signature->outputs, signature->output_count, bd_string("logits"), "output",
                                 &model->output, &(bd_error){0}) == BD_OK;
    model->output = is_named ? model->output : 0;
    const bd_port *port = &signature->outputs[model->output];
    if ((!is_named && (signature->output_count > 1 || !count)) ||
        (port->shape.rank != 2 && port->shape.rank >= 0))
        return bd_fail(err, BD_UNSUPPORTED,
                       "it is no classifier, which has an output \"logits\" of the shape [images, labels]");
    int64_t width = port->shape.rank == 2 ? port->shape.dims[1] : -1;
    if (!count && width > 0)
        BD_TRY(bd_labels_number(&architecture->labels, count = (size_t)width, err));
    if (!count || (width >= 0 && (size_t)width != count))
        return bd_fail(err, BD_INVALID,
                       BD_MODEL_SETTINGS " has %zu labels in id2label, but \"%s\" has the shape %s", count,
                       port->name, nd_shape_text(&port->shape).text);
    model->labels = architecture->labels;
    architecture->labels = (bd_labels){0};
    bd_score_function usual = count == 1 ? BD_SCORE_SIGMOID : BD_SCORE_SOFTMAX;
    model->score_function = architecture->score_function ? architecture->score_function : usual;
    return BD_OK;
}

static bd_status prepare(bd_image_model *model, const char *folder, bd_error *err)
{
    if (!takes_pixels(model->servable.signature))
        return bd_fail(
            err, BD_UNSUPPORTED,
            "it is no image classifier, whose one input has floats of the shape [images, 3, height, width]");
    BD_AUTO(cJSON) settings = NULL;
    BD_AUTO(cJSON) config = NULL;
    __attribute__((cleanup(bd_architecture_release))) bd_architecture architecture = {0};
    BD_TRY(bd_settings_read(folder, BD_MODEL_SETTINGS, cJSON_Object, &config, err));
    BD_TRY(bd_architecture_read(config, &architecture, err));
    BD_TRY(bind_output(model, &architecture, err));
    BD_TRY(bd_settings_read(folder, BD_PROCESSOR_SETTINGS, cJSON_Object, &settings, err));
    if (bd_image_processor_read(settings, config, &model->processor, err) != BD_OK)
        return bd_error_prefix(err, BD_PROCESSOR_SETTINGS);
    return check_input(model, err);
}

static void free_model(bd_servable *servable)
{
    bd_image_model *model = (bd_image_model *)servable;
    bd_queue_free(model->decoding);
    bd_labels_release(&model->labels);
    free(servable);
}

/* A checkpoint's folder that is served as a repository has a model called model.onnx, or onnx/, whose
 * settings lie beside it. */
static const char *home_of(const char *path, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%s", path);
    char *slash = strrchr(folder, '/'), *name = slash ? slash + 1 : folder;
    if (bd_is_listed(name, BD_NAMES(BD_MODEL_FILE, "onnx")) &&
        !bd_files_may_exist(path, BD_PROCESSOR_SETTINGS))
        memcpy(name, ".", sizeof ".");
    return folder;
}

static bool find_settings(const bd_manifest *manifest, const char *number, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%s/%s", manifest->folder, number);
    if (manifest->versions.are_numbered && bd_files_may_exist(folder, BD_PROCESSOR_SETTINGS))
        return true;
    return bd_files_may_exist(home_of(manifest->folder, folder), BD_PROCESSOR_SETTINGS);
}

/* A damaged file fails the load only where it would stop a model that takes images from doing so. */
static bd_status refuse(bd_version *version, const bd_version *previous, bd_error *err)
{
    if (err->status == BD_NO_MEMORY)
        return BD_NO_MEMORY;
    version->image_refusal = *err;
    if (takes_pixels(bd_version_infer(version)->signature)) /* models of speech have that file too */
        bd_log(BD_LOG_WARNING, "model \"%s\" takes tensors but not images: %s", version->name, err->message);
    return err->status == BD_INVALID && previous && previous->servables[BD_TASK_IMAGE] ? BD_INVALID : BD_OK;
}

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    const bd_served_model *served = bd_version_model(version);
    char folder[PATH_MAX];
    if (!served || !options->scheduler || !find_settings(options->manifest, version->number, folder))
        return BD_OK;
    bd_image_model *model = malloc(sizeof *model);
    if (!model)
        return bd_no_memory(err);
    const bd_servable *base = &served->servable;
    *model = (bd_image_model){
        {&bd_image_kind, base->name, base->signature, .queue = base->queue, base->config, base->device},
        served};
    if (prepare(model, folder, err) != BD_OK) {
        free_model(&model->servable);
        return refuse(version, options->previous, err);
    }
    model->servable.resident_bytes =
        sizeof *model + model->labels.text.size + model->labels.count * sizeof *model->labels.names;
    version->servables[BD_TASK_IMAGE] = &model->servable;
    const bd_batch_policy *own = &served->queueing.policy;
    bd_batch_policy policy = {BD_MODE_SEQUENTIAL, .queue_limit = own->queue_limit,
                              .timeout_ns = own->timeout_ns};
    bd_runner decoder = bd_image_call_decoder(&model->servable);
    BD_TRY(bd_queue_new(options->scheduler, &decoder, &policy, &model->decoding, err));
    bd_log(BD_LOG_INFO, "model \"%s\" classifies images, with %zu labels", version->name,
           model->labels.count);
    return BD_OK;
}

static uint64_t stamp(const char *path)
{
    char folder[PATH_MAX];
    uint64_t own = bd_files_stamp(home_of(path, folder), BD_PROCESSOR_SETTINGS);
    return own ? own + bd_files_stamp(folder, BD_MODEL_SETTINGS) : 0;
}

const bd_servable_kind bd_image_kind = {.load = load,
                                        .stamp = stamp,
                                        .submit = bd_image_call_submit,
                                        .cancel = bd_image_call_cancel,
                                        .free = free_model};
