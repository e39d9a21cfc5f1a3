#include "model/graph/types.h"

#include <inttypes.h>

#include "base/util.h"

#define LACKING ND_DTYPE_COUNT

/* By number. */
static const struct {
    const char *name;
    nd_dtype dtype;
    int narrow_bits;
    bool is_signed;
} types[] = {
    {"UNDEFINED", LACKING},
    {"FLOAT", ND_F32},
    {"UINT8", ND_U8},
    {"INT8", ND_I8},
    {"UINT16", ND_U16},
    {"INT16", ND_I16},
    {"INT32", ND_I32},
    {"INT64", ND_I64},
    {"STRING", ND_STRING},
    {"BOOL", ND_BOOL},
    {"FLOAT16", ND_F16},
    {"DOUBLE", ND_F64},
    {"UINT32", ND_U32},
    {"UINT64", ND_U64},
    {"COMPLEX64", LACKING},
    {"COMPLEX128", LACKING},
    {"BFLOAT16", ND_BF16},
    {"FLOAT8E4M3FN", LACKING},
    {"FLOAT8E4M3FNUZ", LACKING},
    {"FLOAT8E5M2", LACKING},
    {"FLOAT8E5M2FNUZ", LACKING},
    {"UINT4", LACKING, 4},
    {"INT4", LACKING, 4, true},
    {"FLOAT4E2M1", LACKING},
    {"FLOAT8E8M0", LACKING},
    {"UINT2", LACKING, 2},
    {"INT2", LACKING, 2, true},
    {"FLOAT6E2M3", LACKING},
    {"FLOAT6E3M2", LACKING},
};

bd_status bd_onnx_dtype(int64_t type, nd_dtype *out, bd_error *err)
{
    if (type < 0 || type >= (int64_t)BD_COUNT(types))
        return bd_fail(err, BD_UNSUPPORTED, "type number %" PRId64 " is not supported", type);
    if (types[type].dtype == LACKING)
        return bd_fail(err, BD_UNSUPPORTED, "type %s is not supported", types[type].name);
    *out = types[type].dtype;
    return BD_OK;
}

bd_status bd_onnx_held_dtype(int64_t type, nd_dtype *out, int *narrow_bits, bd_error *err)
{
    *narrow_bits = type >= 0 && type < (int64_t)BD_COUNT(types) ? types[type].narrow_bits : 0;
    if (!*narrow_bits)
        return bd_onnx_dtype(type, out, err);
    *out = types[type].is_signed ? ND_I8 : ND_U8;
    return BD_OK;
}

int64_t bd_onnx_type(nd_dtype dtype)
{
    int64_t type = 0;
    while (types[type].dtype != dtype)
        type++;
    return type;
}
