#include "serving/text_settings/layer_files.h"

#include <errno.h>

#include "core/array/view.h"
#include "model/import/hub/safetensors.h"

#define PICKLE "pytorch_model.bin"

static bd_status open_weights(const char *folder, bd_safetensors **out, bd_error *err)
{
    char path[PATH_MAX];
    if (bd_files_stat(folder, BD_SAFETENSORS_FILE, path, NULL) != ENOENT)
        return bd_safetensors_open(path, out, err) == BD_OK ? BD_OK
                                                            : bd_error_prefix(err, BD_SAFETENSORS_FILE);
    if (bd_files_stat(folder, PICKLE, NULL, NULL) != ENOENT)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its weights are only in " PICKLE
                       ", a pickle, which batchd does not read; load the model "
                       "with sentence-transformers and save it again, which writes " BD_SAFETENSORS_FILE);
    return bd_fail(err, BD_INVALID, "it has no " BD_SAFETENSORS_FILE "; download that");
}

static bd_status read_width(const cJSON *settings, const char *key, size_t *out, bd_error *err)
{
    int32_t width;
    BD_TRY(bd_json_whole(bd_json_member(settings, key), key, &width, err));
    *out = (size_t)width;
    return width ? BD_OK : bd_fail(err, BD_INVALID, "\"%s\" is 0", key);
}

static bd_status read_vector(const bd_safetensors *files, const char *name, size_t size, nd_array *out,
                             bd_error *err)
{
    return bd_safetensors_read(files, name, ND_SHAPE((int64_t)size), NULL, out, err);
}

static bd_status read_matrix(const bd_safetensors *files, const char *name, const bd_text_layer *layer,
                             nd_packed **out, bd_error *err)
{
    ND_AUTO stored = {0};
    BD_TRY(bd_safetensors_read(files, name, ND_SHAPE((int64_t)layer->out, (int64_t)layer->in), NULL, &stored,
                               err));
    nd_array transposed = nd_borrow_swapped(&stored, 0, 1);
    return nd_packed_new(&transposed, &(nd_pack_options){0}, out, err);
}

static bd_status read_dense_keys(const cJSON *settings, bd_text_layer *out, bool *has_bias, bd_error *err)
{
    BD_TRY(
        bd_settings_refuse_others(settings,
                                  BD_NAMES("activation_function", "bias", "in_features", "module_input_name",
                                           "module_output_name", "out_features", "use_residual"),
                                  err));
    BD_TRY(read_width(settings, "in_features", &out->in, err));
    BD_TRY(read_width(settings, "out_features", &out->out, err));
    BD_TRY(bd_settings_flag(settings, "bias", has_bias, err));
    BD_TRY(bd_settings_flag(settings, "use_residual", &out->adds_input, err));
    const char *activation = "torch.nn.Tanh";
    BD_TRY(bd_settings_string(settings, "activation_function", &activation, err));
    if (bd_has_prefix(bd_string(activation), "torch.nn."))
        out->activation = bd_text_layer_activation_named(strrchr(activation, '.') + 1);
    return out->activation ? BD_OK : bd_settings_refuse(bd_json_member(settings, "activation_function"), err);
}

bd_status bd_dense_read(const char *folder, const cJSON *settings, bd_text_layer *out, bd_error *err)
{
    *out = (bd_text_layer){BD_TEXT_LAYER_DENSE};
    bool has_bias = true;
    if (read_dense_keys(settings, out, &has_bias, err) != BD_OK)
        return bd_error_prefix(err, BD_MODEL_SETTINGS);
    BD_AUTO(bd_safetensors) files = NULL;
    BD_TRY(open_weights(folder, &files, err));
    BD_TRY(read_matrix(files, "linear.weight", out, &out->weights, err));
    if (has_bias)
        BD_TRY(read_vector(files, "linear.bias", out->out, &out->bias, err));
    else if (bd_safetensors_shape(files, "linear.bias"))
        return bd_fail(err, BD_INVALID,
                       "\"bias\" is false in " BD_MODEL_SETTINGS ", but " BD_SAFETENSORS_FILE " has one");
    if (out->adds_input && out->in != out->out)
        BD_TRY(read_matrix(files, "residual.weight", out, &out->residual, err));
    return BD_OK;
}

bd_status bd_layer_norm_read(const char *folder, const cJSON *settings, bd_text_layer *out, bd_error *err)
{
    *out = (bd_text_layer){BD_TEXT_LAYER_NORM};
    if (bd_settings_refuse_others(settings, BD_NAMES("dimension"), err) != BD_OK ||
        read_width(settings, "dimension", &out->in, err) != BD_OK)
        return bd_error_prefix(err, BD_MODEL_SETTINGS);
    out->out = out->in;
    BD_AUTO(bd_safetensors) files = NULL;
    BD_TRY(open_weights(folder, &files, err));
    BD_TRY(read_vector(files, "norm.weight", out->out, &out->scale, err));
    return read_vector(files, "norm.bias", out->out, &out->bias, err);
}

uint64_t bd_layer_files_stamp(const char *folder)
{
    return bd_files_stamp(folder, BD_SAFETENSORS_FILE);
}
