/* Reads preprocessor_config.json. Each class has defaults of its own, and passes over the keys that it has no
 * use for. */
#include <math.h>

#include "serving/images/processor.h"
#include "serving/text_settings/settings_file.h"

enum {
    LONGEST_EDGE = 1 << 14,
    WARPED_EDGE = 384, /* from which ConvNeXt no longer crops */
};

enum {
    SQUARE = 1 << 0, /* a lone number as its size is both edges, and not the shorter */
    CROPS = 1 << 1,  /* unless it is told not to */
    NEVER_CROPS = 1 << 2,
    BY_EDGE = 1 << 3, /* its default size is the shorter edge */
};

/* The classes with code of their own. */
typedef enum habit {
    PLAIN,
    CONVNEXT,
    EFFICIENTNET,
    LEVIT,
    MOBILEVIT,
    POOLFORMER,
} habit;

typedef struct statistics {
    double mean[BD_RGB], deviation[BD_RGB];
} statistics;

static const statistics halves = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}},
                        imagenet = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}},
                        clip = {{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

typedef struct processor_class {
    const char *name;
    const char *families; /* the model types that get it if no class is named */
    const statistics *statistics;
    bd_filter filter;
    int size, crop_size;
    unsigned flags;
    habit habit;
} processor_class;

static const processor_class classes[] = {
    {"Beit", "beit data2vec-vision", &halves, BD_FILTER_BICUBIC, 224, 224, SQUARE},
    {"Bit", "bit dinov2 focalnet hiera", &clip, BD_FILTER_BICUBIC, 224, 224, BY_EDGE | CROPS},
    {"CLIP", "clip metaclip_2", &clip, BD_FILTER_BICUBIC, 224, 224, BY_EDGE | CROPS},
    {"ConvNext", "convnext convnextv2 cvt regnet resnet", &halves, BD_FILTER_BICUBIC, 384, 0, BY_EDGE,
     CONVNEXT},
    {"DeiT", "deit", &halves, BD_FILTER_BICUBIC, 256, 224, SQUARE | CROPS},
    {"EfficientNet", "efficientnet", &halves, BD_FILTER_BICUBIC, 346, 289, SQUARE, EFFICIENTNET},
    {"Levit", "levit", &imagenet, BD_FILTER_BICUBIC, 224, 224, BY_EDGE | CROPS, LEVIT},
    {"MobileNetV1", "mobilenet_v1", &halves, BD_FILTER_BILINEAR, 256, 224, BY_EDGE | CROPS},
    {"MobileNetV2", "mobilenet_v2", &halves, BD_FILTER_BILINEAR, 256, 224, BY_EDGE | CROPS},
    {"MobileViT", "mobilevit mobilevitv2", &halves, BD_FILTER_BICUBIC, 224, 256, BY_EDGE | CROPS, MOBILEVIT},
    {"PoolFormer", "poolformer", &imagenet, BD_FILTER_BICUBIC, 224, 224, BY_EDGE | CROPS, POOLFORMER},
    {"Pvt", "pvt pvt_v2", &imagenet, BD_FILTER_BICUBIC, 224, 0, SQUARE},
    {"Segformer", "segformer", &imagenet, BD_FILTER_BILINEAR, 512, 0, SQUARE | NEVER_CROPS},
    {"Siglip", "siglip", &halves, BD_FILTER_BICUBIC, 224, 0, 0},
    {"ViT", "dinat ijepa swiftformer swin swinv2 vit vit_msn", &halves, BD_FILTER_BILINEAR, 224, 0, SQUARE},
};

static bd_status find_class_of_family(const char *family, const processor_class **out, bd_error *err)
{
    for (*out = classes; *out < classes + BD_COUNT(classes); ++*out)
        for (nd_string rest = bd_string((*out)->families); rest.size;)
            if (bd_string_is(bd_string_cut(&rest, ' '), family))
                return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "it has no image_processor_type, and batchd knows none for the model_type \"%s\"; add one",
                   bd_quote(bd_string(family)).text);
}

static bd_status find_class(const cJSON *settings, const cJSON *config, const processor_class **out,
                            bd_error *err)
{
    const cJSON *type = bd_json_member(settings, "image_processor_type");
    type = type ? type : bd_json_member(settings, "feature_extractor_type");
    type = type ? type : bd_json_member(config, "image_processor_type");
    if (!cJSON_IsString(type))
        return find_class_of_family(bd_json_text(config, "model_type"), out, err);
    for (*out = classes; *out < classes + BD_COUNT(classes); ++*out) {
        size_t size = strlen((*out)->name);
        if (strncmp(type->valuestring, (*out)->name, size) == 0 &&
            bd_is_listed(type->valuestring + size,
                         BD_NAMES("ImageProcessor", "ImageProcessorFast", "FeatureExtractor")))
            return BD_OK;
    }
    return bd_settings_refuse(type, err);
}

static bd_status refuse_unfollowed(const cJSON *settings, bd_error *err)
{
    for (const char *const *key = BD_NAMES("auto_map", "pad_size", "use_square_size"); *key; key++) {
        const cJSON *item = bd_json_member(settings, *key);
        if (item && !cJSON_IsFalse(item))
            return bd_settings_refuse(item, err);
    }
    BD_TRY(bd_settings_expect(settings, "data_format", BD_NAMES("channels_first"), err));
    return bd_settings_expect(settings, "input_data_format", BD_NAMES("channels_first"), err);
}

/* Leaves *out alone if the value is left out, as do the next few. */
static bd_status read_number(const cJSON *settings, const char *key, double *out, bd_error *err)
{
    const cJSON *item = bd_json_member(settings, key);
    if (item && !(cJSON_IsNumber(item) && isfinite(item->valuedouble)))
        return bd_fail(err, BD_INVALID, "expected a number for \"%s\"", key);
    *out = item ? item->valuedouble : *out;
    return BD_OK;
}

static bool is_null(const cJSON *settings, const char *key)
{
    return cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(settings, key));
}

/* To transformers a null here is false, and not the default. */
static bd_status read_flag(const cJSON *settings, const char *key, bool *out, bd_error *err)
{
    *out &= !is_null(settings, key);
    return bd_settings_flag(settings, key, out, err);
}

static bd_status read_channels(const cJSON *settings, const char *key, double out[BD_RGB], bd_error *err)
{
    const cJSON *list = bd_json_member(settings, key);
    int count = cJSON_IsArray(list) ? cJSON_GetArraySize(list) : 1;
    for (int c = 0; c < BD_RGB && list; c++) {
        const cJSON *item = cJSON_IsArray(list) ? cJSON_GetArrayItem(list, count == 1 ? 0 : c) : list;
        if (count > BD_RGB || !cJSON_IsNumber(item))
            return bd_fail(err, BD_INVALID, "expected one number or three for \"%s\"", key);
        out[c] = item->valuedouble;
    }
    return BD_OK;
}

static bool read_edge(const cJSON *item, int64_t *out)
{
    *out = cJSON_IsNumber(item) ? item->valueint : 0;
    return *out >= 1 && *out <= LONGEST_EDGE && (double)*out == item->valuedouble;
}

static bool read_pair(const cJSON *object, const char *first, const char *second, int64_t out[2])
{
    return read_edge(bd_json_member(object, first), &out[0]) &&
           read_edge(bd_json_member(object, second), &out[1]);
}

static bd_status read_size(const cJSON *item, bool is_square, bd_size_rule *rule, int64_t size[2],
                           bd_error *err)
{
    if (!item)
        return BD_OK;
    *rule = BD_SIZE_EXACT;
    if (read_edge(item, &size[0])) {
        *rule = is_square ? BD_SIZE_EXACT : BD_SIZE_BY_EDGES;
        size[1] = is_square ? size[0] : 0;
        return BD_OK;
    }
    if (cJSON_IsArray(item) && cJSON_GetArraySize(item) == 2 && read_edge(item->child, &size[0]) &&
        read_edge(item->child->next, &size[1]))
        return BD_OK;
    const cJSON *object = cJSON_IsObject(item) ? item : NULL,
                *longest = bd_json_member(object, "longest_edge");
    size[1] = 0;
    if (read_edge(bd_json_member(object, "shortest_edge"), &size[0]) &&
        (!longest || read_edge(longest, &size[1])))
        *rule = BD_SIZE_BY_EDGES;
    else if (read_pair(object, "max_height", "max_width", size))
        *rule = BD_SIZE_WITHIN;
    else if (!read_pair(object, "height", "width", size))
        return bd_fail(err, BD_INVALID,
                       "expected a height and a width, a shortest_edge, or a max_height and a max_width for "
                       "\"%s\", each from 1 to %d",
                       item->string, LONGEST_EDGE);
    return BD_OK;
}

static void add_crop(bd_image_processor *out, int64_t height, int64_t width)
{
    out->crops[out->crop_count][0] = height;
    out->crops[out->crop_count++][1] = width;
}

/* Three classes resize to more than their size, so that a crop leaves out the border. */
static bd_status leave_border(const cJSON *settings, habit kind, bd_image_processor *out, bd_error *err)
{
    if (kind == POOLFORMER && is_null(settings, "crop_pct"))
        return BD_OK;
    double share = kind == POOLFORMER ? 0.9 : 224.0 / 256;
    if (kind != LEVIT)
        BD_TRY(read_number(settings, "crop_pct", &share, err));
    if (share < 0.1 || share > 10)
        return bd_fail(err, BD_INVALID, "expected a number from 0.1 to 10 for \"crop_pct\"");
    int64_t *size = out->size, edge = size[0];
    if (out->rule == BD_SIZE_WITHIN || (kind == CONVNEXT && out->rule != BD_SIZE_BY_EDGES))
        return bd_fail(err, BD_INVALID, "expected a shortest_edge in \"size\" for this class");
    if (kind == CONVNEXT && edge >= WARPED_EDGE) {
        out->rule = BD_SIZE_EXACT;
        size[1] = edge;
        return BD_OK;
    }
    if (kind == CONVNEXT)
        add_crop(out, edge, edge);
    if (kind == LEVIT && out->rule == BD_SIZE_EXACT)
        return BD_OK;
    if (size[1] == edge)
        out->rule = BD_SIZE_BY_EDGES;
    size[0] = (int64_t)(kind == LEVIT ? 256.0 / 224 * (double)edge : (double)edge / share);
    size[1] = out->rule == BD_SIZE_EXACT ? (int64_t)((double)size[1] / share) : 0;
    return BD_OK;
}

static bd_status read_resizing(const cJSON *settings, const processor_class *class, bd_image_processor *out,
                               bd_error *err)
{
    bool resizes = true, is_square = class->flags & SQUARE;
    BD_TRY(read_flag(settings, "do_resize", &resizes, err));
    if (!resizes)
        return BD_OK;
    double filter = class->filter;
    BD_TRY(read_number(settings, "resample", &filter, err));
    if (filter < 0 || filter >= BD_FILTER_COUNT || filter != floor(filter))
        return bd_settings_refuse(bd_json_member(settings, "resample"), err);
    out->filter = (bd_filter)filter;
    out->rule = class->flags & BY_EDGE ? BD_SIZE_BY_EDGES : BD_SIZE_EXACT;
    out->size[0] = class->size;
    out->size[1] = class->flags & BY_EDGE ? 0 : class->size;
    BD_TRY(read_flag(settings, "default_to_square", &is_square, err));
    BD_TRY(read_size(bd_json_member(settings, "size"), is_square, &out->rule, out->size, err));
    bool has_border = class->habit == CONVNEXT || class->habit == LEVIT || class->habit == POOLFORMER;
    return has_border ? leave_border(settings, class->habit, out, err) : BD_OK;
}

static bd_status read_crop(const cJSON *settings, const processor_class *class, bd_image_processor *out,
                           bd_error *err)
{
    bool crops = class->flags & CROPS;
    BD_TRY(read_flag(settings, "do_center_crop", &crops, err));
    if (!crops || class->flags & NEVER_CROPS)
        return BD_OK;
    bd_size_rule rule = BD_SIZE_EXACT;
    int64_t size[2] = {class->crop_size, class->crop_size};
    BD_TRY(read_size(bd_json_member(settings, "crop_size"), true, &rule, size, err));
    if (rule != BD_SIZE_EXACT || !size[0])
        return bd_fail(err, BD_INVALID, "expected a height and a width for \"crop_size\"");
    add_crop(out, size[0], size[1]);
    return BD_OK;
}

static bd_status read_values(const cJSON *settings, const processor_class *class, bd_image_processor *out,
                             bd_error *err)
{
    bool rescales = true, normalizes = class->habit != MOBILEVIT;
    bool is_offset = false, divides_again = class->habit == EFFICIENTNET;
    double factor = 1.0 / 255;
    statistics own = *class->statistics;
    BD_TRY(read_flag(settings, "do_rescale", &rescales, err));
    BD_TRY(read_number(settings, "rescale_factor", &factor, err));
    BD_TRY(read_channels(settings, "image_mean", own.mean, err));
    BD_TRY(read_channels(settings, "image_std", own.deviation, err));
    out->is_bgr = class->habit == MOBILEVIT;
    if (class->habit == MOBILEVIT)
        BD_TRY(read_flag(settings, "do_flip_channel_order", &out->is_bgr, err));
    else
        BD_TRY(read_flag(settings, "do_normalize", &normalizes, err));
    if (class->habit == EFFICIENTNET) {
        BD_TRY(read_flag(settings, "rescale_offset", &is_offset, err));
        BD_TRY(read_flag(settings, "include_top", &divides_again, err));
    }
    for (int c = 0; c < BD_RGB; c++) {
        for (int byte = 0; byte < 256; byte++) {
            double value = rescales ? byte * factor - is_offset : byte;
            value = normalizes ? (value - own.mean[c]) / own.deviation[c] : value;
            out->values[c][byte] = (float)(divides_again ? value / own.deviation[c] : value);
            if (!isfinite(out->values[c][byte]))
                return bd_fail(err, BD_INVALID,
                               "its image_mean and image_std give values that are not finite");
        }
    }
    return BD_OK;
}

bd_status bd_image_processor_read(const cJSON *settings, const cJSON *config, bd_image_processor *out,
                                  bd_error *err)
{
    const processor_class *class;
    *out = (bd_image_processor){0};
    BD_TRY(find_class(settings, config, &class, err));
    BD_TRY(refuse_unfollowed(settings, err));
    BD_TRY(read_resizing(settings, class, out, err));
    BD_TRY(read_crop(settings, class, out, err));
    return read_values(settings, class, out, err);
}
