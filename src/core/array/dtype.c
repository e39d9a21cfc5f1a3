#include "core/array/dtype.h"

const char *nd_dtype_name(nd_dtype dtype)
{
    static const char *const names[ND_DTYPE_COUNT] = {
        [ND_BOOL] = "BOOL",  [ND_U8] = "UINT8",     [ND_U16] = "UINT16", [ND_U32] = "UINT32",
        [ND_U64] = "UINT64", [ND_I8] = "INT8",      [ND_I16] = "INT16",  [ND_I32] = "INT32",
        [ND_I64] = "INT64",  [ND_F16] = "FP16",     [ND_BF16] = "BF16",  [ND_F32] = "FP32",
        [ND_F64] = "FP64",   [ND_STRING] = "BYTES",
    };
    return names[dtype];
}
