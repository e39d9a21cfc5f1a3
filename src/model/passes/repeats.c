/* A traced model that calls one module twice on the same input holds it twice. Each node gets a digest of
 * what it computes, and a product or a convolution whose digest has been seen is dropped, with all that
 * repeats after it. Other repeats stay, since sharing them would keep their readers from being fused. */
#include <string.h>
#include <xxhash.h>

#include "model/graph/load_memory.h"
#include "model/passes/rewrite.h"

enum {
    MAX_COMPARED_BYTES = 1024 /* larger constants are equal only if they are the same memory */
};

typedef struct origin {
    size_t number;  /* the id of the first value that is made in the same way */
    bool is_shared; /* it stands for a repeat too */
} origin;

static void mix(XXH128_hash_t *digest, const void *bytes, size_t size)
{
    XXH128_hash_t both[] = {*digest, XXH3_128bits(bytes, size)};
    *digest = XXH3_128bits(both, sizeof both);
}

static void mix_array(XXH128_hash_t *digest, const nd_array *a)
{
    const nd_string *text = a->dtype == ND_STRING && nd_count(a) == 1 ? a->data : NULL;
    nd_string content = text ? *text : (nd_string){a->data, nd_array_bytes(a)};
    size_t form[] = {a->dtype, content.size};
    mix(digest, form, sizeof form);
    mix(digest, a->shape.dims, (size_t)a->shape.rank * sizeof(int64_t));
    if (content.size > MAX_COMPARED_BYTES)
        mix(digest, (const void *)&content.bytes, sizeof content.bytes);
    else
        mix(digest, content.bytes, content.size);
}

/* False if equal operands would not make the node equal to another. */
static bool digest_node(const bd_node *node, const origin *origins, XXH128_hash_t *digest)
{
    if (node->op->release || (node->op->flags & (BD_OP_RANDOM | BD_OP_SEQUENCES)))
        return false;
    uintptr_t form[] = {(uintptr_t)node->op, (uintptr_t)node->opset, node->input_count, node->output_count};
    mix(digest, form, sizeof form);
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input && input->is_constant) {
            mix(digest, &input->narrow_bits, sizeof input->narrow_bits);
            mix_array(digest, &input->constant);
        } else {
            mix(digest, &(size_t){input ? origins[input->id].number : SIZE_MAX}, sizeof(size_t));
        }
    }
    for (size_t i = 0; i < node->output_count; i++)
        if (!node->outputs[i] || node->outputs[i]->is_sequence)
            return false;
    for (const bd_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++) {
        if (a->graph || !a->value.data)
            return false;
        mix(digest, a->name, strlen(a->name));
        mix_array(digest, &a->value);
    }
    return true;
}

static bool is_worth_sharing(const bd_node *node, const origin *origins)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && origins[node->inputs[i]->id].is_shared)
            return true;
    return node->op->flops;
}

typedef struct seen {
    XXH128_hash_t digest;
    bd_node *node;
} seen;

/* The entry with that digest, or the free one where it belongs. */
static seen *look_up(seen *table, size_t capacity, XXH128_hash_t digest)
{
    size_t at = digest.low64 % capacity;
    while (table[at].node && !XXH128_isEqual(table[at].digest, digest))
        at = (at + 1) % capacity;
    return &table[at];
}

bd_status bd_share_repeats(bd_graph *graph, bd_error *err)
{
    size_t capacity = 1;
    for (const bd_node *node = graph->nodes; node; node = node->next)
        capacity += 2;
    BD_TRY(bd_load_reserve(graph->value_count * sizeof(origin) + capacity * sizeof(seen), err));
    BD_AUTO_FREE origin *origins = calloc(graph->value_count + 1, sizeof *origins);
    BD_AUTO_FREE seen *table = calloc(capacity, sizeof *table);
    if (!origins || !table)
        return bd_no_memory(err);
    for (size_t id = 0; id < graph->value_count; id++)
        origins[id].number = id;

    for (bd_node *node = graph->nodes; node; node = node->next) {
        XXH128_hash_t digest = {0};
        if (!digest_node(node, origins, &digest))
            continue;
        seen *entry = look_up(table, capacity, digest);
        bool is_dropped = entry->node && is_worth_sharing(node, origins);
        if (!entry->node)
            *entry = (seen){digest, node};
        for (size_t i = 0; i < node->output_count; i++) {
            bd_value *first = entry->node->outputs[i];
            origins[node->outputs[i]->id].number = first->id;
            origins[first->id].is_shared |= is_dropped;
            if (is_dropped)
                bd_graph_replace_uses(graph, node->outputs[i], first);
        }
    }
    bd_graph_remove_dead(graph);
    return BD_OK;
}
