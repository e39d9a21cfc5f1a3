#include "model/import/onnx/catalog.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model/import/common/hash.h"

enum {
    NEWEST_OPSET = 29,
    NEWEST_ML_OPSET = 5,
    KEY_SIZE = 1024,
    NODE_BYTES = 256, /* what inlining a node costs beyond its size in the file */
    BASE_INLINED_BYTES = 1 << 30,
    MISSING_TEXT_SIZE = 760, /* leaves room in a message for the file's name */
};

typedef struct function_entry {
    const onnx_function *function;
    enum {
        UNSEEN,
        OPEN,
        CHECKED,
    } state;
    uint64_t inlined_bytes; /* of one call, with the calls that it makes */
    UT_hash_handle hh;
    char key[];
} function_entry;

struct bd_onnx_catalog {
    const onnx_model *model;
    function_entry *functions;
    uint64_t max_inlined_bytes;
    char missing[MISSING_TEXT_SIZE]; /* ", A, B," so that every name lies between two commas */
    bool misses_more;
};

static const char *domain_of(const char *field)
{
    return strcmp(onnx_text(field), "ai.onnx") == 0 ? "" : onnx_text(field);
}

/* Returns the length of the key, or 0 if it does not fit. */
static size_t make_key(const char *domain, const char *name, const char *overload, char key[KEY_SIZE])
{
    int length =
        snprintf(key, KEY_SIZE, "%s%c%s%c%s", domain_of(domain), 0, onnx_text(name), 0, onnx_text(overload));
    return length > 0 && length < KEY_SIZE ? (size_t)length : 0;
}

static int newest_opset(const char *domain)
{
    if (!*domain)
        return NEWEST_OPSET;
    return strcmp(domain, "ai.onnx.ml") == 0 ? NEWEST_ML_OPSET : INT32_MAX;
}

/* The highest version imported, as exporters may list a domain twice; 0 if it is not listed. */
static int imported_opset(onnx_opset *const *imports, size_t count, const char *domain)
{
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(domain_of(imports[i]->domain), domain) == 0)
            version = BD_MAX(version, imports[i]->version);
    return (int)BD_MIN(version, INT32_MAX);
}

static function_entry *find_function(const bd_onnx_catalog *catalog, const onnx_node *node)
{
    if (!catalog->functions)
        return NULL;
    char key[KEY_SIZE];
    size_t length = make_key(node->domain, node->op_type, node->overload, key);
    function_entry *entry;
    HASH_FIND(hh, catalog->functions, key, length, entry);
    return entry;
}

bd_onnx_callee bd_onnx_catalog_find(const bd_onnx_catalog *catalog, const onnx_function *within,
                                    const onnx_node *node)
{
    const function_entry *entry = find_function(catalog, node);
    if (entry)
        return (bd_onnx_callee){.function = entry->function};
    const char *domain = domain_of(node->domain);
    int opset = within ? imported_opset(within->opset_import, within->n_opset_import, domain) : 0;
    if (!opset)
        opset = imported_opset(catalog->model->opset_import, catalog->model->n_opset_import, domain);
    if (!opset)
        opset = newest_opset(domain); /* as onnxruntime does, which tree exporters rely on */
    if (strcmp(domain, BD_INTERNAL_DOMAIN) == 0)
        return (bd_onnx_callee){.opset = opset};
    return (bd_onnx_callee){.op = bd_operator_find(domain, onnx_text(node->op_type), opset), .opset = opset};
}

static bd_status check_length(size_t count, const char *what, bd_error *err)
{
    if (count > BD_ONNX_MAX_LIST)
        return bd_fail(err, BD_TOO_LARGE, "has %zu %s; the limit is %d", count, what, BD_ONNX_MAX_LIST);
    return BD_OK;
}

static bd_status add_function(bd_onnx_catalog *catalog, const onnx_function *proto, bd_error *err)
{
    BD_TRY(check_length(proto->n_opset_import, "imported opsets", err));
    BD_TRY(check_length(proto->n_attribute_proto, "attribute defaults", err));
    char key[KEY_SIZE];
    size_t length = make_key(proto->domain, proto->name, proto->overload, key);
    if (!length)
        return bd_fail(err, BD_TOO_LARGE, "its name is longer than %d bytes", KEY_SIZE);
    function_entry *entry;
    HASH_FIND(hh, catalog->functions, key, length, entry);
    if (entry)
        return bd_fail(err, BD_INVALID, "is defined twice");
    entry = calloc(1, sizeof *entry + length);
    if (!entry)
        return bd_no_memory(err);
    entry->function = proto;
    memcpy(entry->key, key, length);
    return BD_HASH_ADD(catalog->functions, entry->key, length, entry, err);
}

static void note_missing(bd_onnx_catalog *catalog, const onnx_node *node, int opset)
{
    const char *domain = domain_of(node->domain);
    const char *name = onnx_text(node->op_type);
    char version[32] = "";
    if (strcmp(domain, BD_INTERNAL_DOMAIN) != 0 && bd_operator_find(domain, name, INT32_MAX))
        snprintf(version, sizeof version, " of opset %d", opset);
    char word[200];
    snprintf(word, sizeof word, ", %.64s%s%.64s%s,", domain, *domain ? "." : "", name, version);
    if (strstr(catalog->missing, word))
        return;
    size_t end = BD_MAX(strlen(catalog->missing), 1) - 1;
    if (end + strlen(word) < sizeof catalog->missing)
        stpcpy(catalog->missing + end, word);
    else
        catalog->misses_more = true;
}

/* One walk over a list of nodes, their subgraphs and the functions that they call. */
typedef struct node_walk {
    bd_onnx_catalog *catalog;
    const onnx_function *within;
    int depth;
    uint64_t *inlined_bytes;
} node_walk;

static bd_status check_nodes(node_walk walk, onnx_node *const *nodes, size_t count, bd_error *err);

static bd_status check_call(node_walk walk, function_entry *entry, bd_error *err)
{
    const onnx_function *proto = entry->function;
    if (entry->state == OPEN)
        return bd_fail(err, BD_INVALID, "function '%s' calls itself", onnx_text(proto->name));
    if (entry->state == UNSEEN) {
        entry->state = OPEN;
        entry->inlined_bytes = NODE_BYTES + protobuf_c_message_get_packed_size(&proto->base);
        node_walk body = {walk.catalog, entry->function, walk.depth, &entry->inlined_bytes};
        BD_TRY(check_nodes(body, proto->node, proto->n_node, err));
        entry->state = CHECKED;
    }
    *walk.inlined_bytes += entry->inlined_bytes;
    if (*walk.inlined_bytes > walk.catalog->max_inlined_bytes)
        return bd_fail(err, BD_TOO_LARGE,
                       "inlining function '%s' makes the model too large: the limit is %" PRIu64
                       " MiB of nodes",
                       onnx_text(proto->name), walk.catalog->max_inlined_bytes >> 20);
    return BD_OK;
}

static bd_status check_node(node_walk walk, const onnx_node *node, bd_error *err)
{
    if (check_length(node->n_attribute, "attributes", err) != BD_OK)
        return bd_error_prefix(err, "a %s node", onnx_text(node->op_type));
    bd_onnx_callee callee = bd_onnx_catalog_find(walk.catalog, walk.within, node);
    const char *domain = domain_of(node->domain);
    if (callee.function)
        BD_TRY(check_call(walk, find_function(walk.catalog, node), err));
    else if (strcmp(domain, "com.microsoft.nchwc") == 0)
        return bd_fail(
            err, BD_UNSUPPORTED,
            "was saved by onnxruntime in a layout for one kind of CPU (com.microsoft.nchwc); serve the "
            "original, or save it with graph_optimization_level ORT_ENABLE_EXTENDED");
    else if (!callee.op)
        note_missing(walk.catalog, node, callee.opset);
    else if (callee.opset > newest_opset(domain))
        return bd_fail(err, BD_UNSUPPORTED,
                       "uses opset %d of %s, but batchd supports up to %d; export it with an older opset",
                       callee.opset, *domain ? domain : "ai.onnx", newest_opset(domain));
    if (walk.within)
        *walk.inlined_bytes += NODE_BYTES;
    for (size_t i = 0; i < node->n_attribute; i++) {
        const onnx_graph *graph = node->attribute[i]->g;
        if (graph)
            BD_TRY(check_nodes(walk, graph->node, graph->n_node, err));
    }
    return BD_OK;
}

static bd_status check_nodes(node_walk walk, onnx_node *const *nodes, size_t count, bd_error *err)
{
    if (++walk.depth > BD_ONNX_MAX_DEPTH)
        return bd_fail(err, BD_TOO_LARGE, "is nested too deeply: the limit is %d subgraphs and functions",
                       BD_ONNX_MAX_DEPTH);
    for (size_t i = 0; i < count; i++)
        BD_TRY(check_node(walk, nodes[i], err));
    return BD_OK;
}

bd_status bd_onnx_catalog_new(const onnx_model *model, size_t file_bytes, bd_onnx_catalog **out,
                              bd_error *err)
{
    BD_TRY(check_length(model->n_opset_import, "imported opsets", err));
    BD_AUTO(bd_onnx_catalog) catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return bd_no_memory(err);
    catalog->model = model;
    catalog->max_inlined_bytes = BASE_INLINED_BYTES + 4 * (uint64_t)file_bytes;
    for (size_t i = 0; i < model->n_functions; i++)
        if (add_function(catalog, model->functions[i], err) != BD_OK)
            return bd_error_prefix(err, "function '%s'", onnx_text(model->functions[i]->name));

    node_walk walk = {.catalog = catalog, .inlined_bytes = &(uint64_t){0}};
    BD_TRY(check_nodes(walk, model->graph->node, model->graph->n_node, err));
    if (catalog->missing[0])
        return bd_fail(err, BD_UNSUPPORTED, "needs operators that batchd does not support: %.*s%s",
                       (int)strlen(catalog->missing) - 3, catalog->missing + 2,
                       catalog->misses_more ? " and more" : "");
    *out = BD_TAKE(catalog);
    return BD_OK;
}

void bd_onnx_catalog_free(bd_onnx_catalog *catalog)
{
    if (!catalog)
        return;
    BD_HASH_FREE(catalog->functions);
    free(catalog);
}
