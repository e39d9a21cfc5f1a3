#include "model/graph/graph.h"

#include <string.h>

size_t bd_constant_bytes(bd_value *const *values, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (values[i] && values[i]->constant.data)
            bytes += nd_array_bytes(&values[i]->constant) + bd_text_bytes(&values[i]->constant);
    return bytes;
}

const bd_attribute *bd_attr(const bd_node *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

const nd_array *bd_attr_array(const bd_node *node, const char *name)
{
    const bd_attribute *attribute = bd_attr(node, name);
    return attribute ? &attribute->value : NULL;
}

int64_t bd_attr_int(const bd_node *node, const char *name, int64_t fallback)
{
    const nd_array *value = bd_attr_array(node, name);
    return value ? *(const int64_t *)value->data : fallback;
}

float bd_attr_float(const bd_node *node, const char *name, float fallback)
{
    const nd_array *value = bd_attr_array(node, name);
    return value ? *(const float *)value->data : fallback;
}

const char *bd_attr_string(const bd_node *node, const char *name, const char *fallback)
{
    const nd_array *value = bd_attr_array(node, name);
    return value ? ((const nd_string *)value->data)->bytes : fallback;
}

size_t bd_text_bytes(const nd_array *array)
{
    size_t bytes = 0;
    for (int64_t i = 0, count = array->dtype == ND_STRING ? nd_count(array) : 0; i < count; i++)
        bytes += ((const nd_string *)array->data)[i].size;
    return bytes;
}

bd_status bd_array_keep(const nd_array *array, nd_array *out, bd_error *err)
{
    nd_array dense = nd_borrow(array->data, array->dtype, &array->shape);
    bool is_dense = memcmp(dense.strides, array->strides, sizeof(int64_t) * (size_t)dense.shape.rank) == 0;
    if (!array->buffer || !is_dense || array->dtype == ND_STRING)
        return nd_dup(array, ND_C, out, ND_HOST(err));
    dense.buffer = array->buffer;
    *out = nd_retain(&dense);
    return BD_OK;
}
