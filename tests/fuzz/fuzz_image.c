/* A body for an image model, and perhaps before it a preprocessor_config.json and a '#'. What decodes whole
 * must also decode while it is resized, and the other way round.
 *
 * Aims at: src/image src/serving/images/processor.c src/serving/images/processor_file.c
 * src/server/codec/images/body.c */
#include "core/ops/create.h"
#include "fuzz.h"
#include "image/pixels.h"
#include "server/codec/images/images.h"
#include "serving/images/processor.h"

enum {
    MOST_PIXELS = 1 << 18,
    MOST_BYTES = 16 << 20,
};

static bd_status read_processor(nd_string text, bd_image_processor *out, bd_error *err)
{
    BD_AUTO_FREE char *copy = strndup(text.bytes, text.size);
    bd_json json = bd_json_open(copy, strlen(copy), err);
    BD_AUTO(cJSON) settings = bd_json_tree(&json);
    BD_TRY(bd_json_close(&json));
    const cJSON *object = cJSON_IsObject(settings) ? settings : NULL;
    return bd_image_processor_read(object, object, out, err);
}

static bd_status classify(nd_string settings, nd_string body, bd_error *err)
{
    bd_image_processor processor;
    BD_TRY(read_processor(settings, &processor, err));
    BD_AUTO_FREE char *copy = malloc(body.size + !body.size); /* with no slack to hide a read past its end */
    bd_image_request request = {.is_surely_image = bd_images_is_encoded(body)};
    BD_TRY(bd_images_read(&request, &(bd_bytes){memcpy(copy, body.bytes, body.size), body.size}, err));
    bd_image_file file;
    BD_TRY(bd_image_open(request.file, &file, err));
    bool is_sideways = bd_image_is_sideways(&file);
    bd_image_plan plan;
    BD_TRY(bd_image_processor_plan(&processor, is_sideways ? file.width : file.height,
                                   is_sideways ? file.height : file.width, &plan, err));
    if (file.width * file.height > MOST_PIXELS || plan.shape.dims[2] * plan.shape.dims[3] > MOST_PIXELS ||
        bd_image_resample_bytes(&file, &plan.resize) > MOST_BYTES)
        return BD_OK;

    ND_AUTO values = {0}, pixels = {0};
    bd_pixel_format format = fuzz_hash(body) % (BD_PIXELS_GREY + 1);
    BD_TRY(nd_empty(ND_F32, &plan.shape, ND_C, &values, ND_HOST(err)));
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(file.height, file.width, bd_pixel_channels(format)), ND_C, &pixels,
                    ND_HOST(err)));
    bd_status whole = bd_image_read_pixels(&file, format, &pixels, ND_HOST(err));
    bd_status resized = bd_image_processor_run(&processor, &file, &plan, values.data, ND_HOST(err));
    require(whole == resized, "%s", err->message);
    return resized;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string body = {size ? (const char *)data : "", size};
    nd_string settings = bd_string("{\"image_processor_type\":\"ConvNextImageProcessor\",\"size\":9}");
    if (*body.bytes == '{' && fuzz_contains(body, "#"))
        settings = bd_string_cut(&body, '#');
    bd_error err;
    if (classify(settings, body.size ? body : bd_string(""), &err) != BD_OK)
        fuzz_check_refusal(&err);
    return 0;
}
