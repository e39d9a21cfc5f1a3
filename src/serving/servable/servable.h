/* src/serving/servable/servable.h: a servable answers the calls of its tasks, and a version of a model is the
 * servables that were loaded from its files. Once loaded, both are safe from any thread.
 *
 * docs/architecture.md says what a new task or kind needs. Every version has a servable for BD_TASK_INFER. */
#pragma once

#include "core/device/device.h"
#include "core/nn/weights/weights.h"
#include "model/graph/signature.h"
#include "serving/cache/cache.h"
#include "serving/catalog/manifest.h"

typedef struct bd_call bd_call;
typedef struct bd_servable bd_servable;

/* What a call asks for, and so what kind of request it brings. */
typedef enum bd_task {
    BD_TASK_INFER, /* tensors to tensors, which every version serves */
    BD_TASK_EMBED,
    BD_TASK_RERANK,
    BD_TASK_CLASSIFY, /* a text, or a pair */
    BD_TASK_ENTITIES,
    BD_TASK_TOKEN_VECTORS,
    BD_TASK_SPARSE,
    BD_TASK_TOKENIZE, /* which every version that takes text serves */
    BD_TASK_IMAGE,    /* an image file to labels */
    BD_TASK_COUNT,
} bd_task;

/* Every call holds a reference, so a version that has been replaced is freed after its last call. A reference
 * also keeps it from being evicted. */
typedef struct bd_version {
    _Atomic uint64_t references;           /* plus BD_LISTING for each listing */
    _Atomic uint64_t used_ns;              /* when its last call finished */
    bd_servable *servables[BD_TASK_COUNT]; /* NULL for a task that it does not serve; one may serve several */
    bd_error task_refusal;                 /* why not, if its files ask for that task */
    bd_error image_refusal;                /* the same for BD_TASK_IMAGE */
    uint64_t stamp;                        /* of those files */
    const char *hub_id;                    /* ORG/NAME, or NULL if that is not known */
    char number[BD_NUMBER_SIZE];
    char name[];
} bd_version;

/* Borrowed only while a version loads. */
typedef struct bd_load_options {
    const bd_manifest *manifest;
    const bd_version_file *file; /* one of the manifest's */
    const bd_config *config;     /* with `scheduler`; both NULL for a version that takes no calls */
    bd_scheduler *scheduler;
    size_t request_bytes; /* what one request may hold while it runs; 0 for the default */
    nd_precision precision;
    const bd_version *previous; /* the highest version that serves now, or NULL */
    bool warns;                 /* logs the settings that have no effect */
    bool is_at_start;
} bd_load_options;

typedef struct bd_servable_kind {
    /* Adds a servable to the version if the files describe one of this kind. It may build on those that are
     * there already. The version frees what was added, on failure too. Any thread. */
    bd_status (*load)(bd_version *version, const bd_load_options *options, bd_error *err);

    /* May be NULL. A number that changes with the files that it reads beside the versions' folders. */
    uint64_t (*stamp)(const char *folder);

    /* On the call's loop. A submitted call must reach bd_call_end. `cancel` may come after that. */
    void (*submit)(bd_call *call);
    void (*cancel)(bd_call *call);

    /* Never on a loop, and with no call left. */
    void (*free)(bd_servable *servable);
} bd_servable_kind;

/* The first member of each kind's own struct. */
struct bd_servable {
    const bd_servable_kind *kind;
    const char *name;              /* its version's */
    const bd_signature *signature; /* of the tensors that it runs on */
    uint64_t resident_bytes;       /* an estimate, without the servables that it builds on */
    bd_queue *queue;               /* has its statistics and its share of max_memory; may be another's */
    const bd_model_config *config; /* as clients are shown it */
    const nd_device *device;       /* NULL for the CPU */
    bool keeps_order;              /* its calls stay in their loop's line until it takes them out */
    bd_cache *cache;               /* of its answers; NULL unless its kind opens one. May be another's */
};

static inline const bd_servable *bd_version_infer(const bd_version *version)
{
    return version->servables[BD_TASK_INFER];
}

static inline bd_version *bd_version_ref(bd_version *version)
{
    atomic_fetch_add_explicit(&version->references, 1, memory_order_relaxed);
    return version;
}

/* The sum of its servables' resident_bytes. */
uint64_t bd_version_bytes(const bd_version *version);

/* The last reference frees the model, which takes too long for a loop. Accepts NULL. */
void bd_version_unref(bd_version *version);
BD_DEFINE_AUTO_UNREF(bd_version)

/* False, with the reference still held, if it is the last. */
bool bd_version_unref_unless_last(bd_version *version);

/* A listing is a reference that does not keep it from being evicted, as for a snapshot or a page of metrics.
 * Both kinds share one word, so that a reader sees them at one moment. */
#define BD_LISTING (UINT64_C(1) << 32)

static inline bd_version *bd_version_list(bd_version *version)
{
    atomic_fetch_add_explicit(&version->references, BD_LISTING, memory_order_relaxed);
    return version;
}

/* As bd_version_unref. */
void bd_version_unlist(bd_version *version);

/* For the holder of a reference: whether there is another. */
static inline bool bd_version_is_shared(const bd_version *version)
{
    return version->references % BD_LISTING > 1;
}
