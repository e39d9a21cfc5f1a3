/* src/model/import/hub/safetensors.h: reads tensors from a safetensors file, or from the shards that an index
 * lists. One thread at a time. Messages name a shard, but not the path that was opened. */
#pragma once

#include "base/util.h"
#include "core/array/array.h"

#define BD_SAFETENSORS_FILE "model.safetensors"
#define BD_SAFETENSORS_INDEX "model.safetensors.index.json"

typedef struct bd_safetensors bd_safetensors;

/* Whether the name is that of a safetensors file or of an index. */
bool bd_is_safetensors(const char *path);

/* Reads and checks the headers. The files stay open. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_safetensors_open(const char *path, bd_safetensors **out, bd_error *err);

/* Accepts NULL. */
void bd_safetensors_free(bd_safetensors *files);
BD_DEFINE_AUTO(bd_safetensors)

/* Of all the files. */
uint64_t bd_safetensors_bytes(const bd_safetensors *files);

/* NULL if there is no such tensor. */
const nd_shape *bd_safetensors_shape(const bd_safetensors *files, const char *name);

/* What to read of a tensor of FP32, FP16 or BF16. All zeros is the whole of it, as FP32. */
typedef struct bd_tensor_part {
    int64_t first, count; /* along its first axis, within the expected shape; a count of 0 takes all */
    bool keeps_type;
} bd_tensor_part;

/* Fails unless the tensor is there with the `expected` shape, and if its file has been written to since it
 * was opened. `part` may be NULL. On BD_OK the caller releases *out. */
BD_MUST_USE bd_status bd_safetensors_read(const bd_safetensors *files, const char *name,
                                          const nd_shape *expected, const bd_tensor_part *part, nd_array *out,
                                          bd_error *err);

/* The shards that an index names, as a glibc argz vector that the caller frees; none for another file. */
BD_MUST_USE bd_status bd_safetensors_list_shards(const char *path, char **names, size_t *size, bd_error *err);
