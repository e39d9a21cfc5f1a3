#include "core/ops/create.h"
#include "image/pixels.h"
#include "model/ops/common.h"

static bd_status decoder_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = 3;
    return bd_attr_choice(node, "pixel_format", BD_NAMES("RGB", "BGR", "Grayscale"), node->state, err);
}

static bd_status decoder_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    bd_pixel_format format = *(const int *)node->state;
    if (in->shape.rank != 1)
        return bd_fail(ctx->err, BD_INVALID, "expected the bytes of one file, but got the shape %s",
                       nd_shape_text(&in->shape).text);
    bd_image_file file;
    BD_TRY(bd_image_open((nd_string){in->data, (size_t)nd_count(in)}, &file, ctx->err));
    const nd_shape *shape = ND_SHAPE(file.height, file.width, bd_pixel_channels(format));
    size_t bytes =
        (size_t)(file.height * file.width * shape->dims[2]) + file.scratch_bytes + file.library_bytes;
    if (bytes > ctx->allowance->bytes)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "decoding %" PRId64 " by %" PRId64
                       " pixels would take %zu bytes, more than the %zu allowed; scale the image down",
                       file.width, file.height, bytes, ctx->allowance->bytes);
    BD_TRY(nd_empty(ND_U8, shape, ND_C, out, ctx));
    return bd_image_read_pixels(&file, format, out, ctx);
}

static const bd_operator operators[] = {
    {.name = "ImageDecoder",
     .since_opset = 20,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_U8),
     .attributes = "pixel_format:s",
     .note =
         "JPEG, PNG and WebP only; [a file that cannot be decoded](images.md#bad-files) fails its request",
     .state_size = sizeof(int),
     .prepare = decoder_prepare,
     .compute = decoder_compute},
};
BD_OPERATOR_FAMILY(bd_image_family, operators);
