#include "serving/served_model/caching.h"

#include "base/log.h"
#include "core/memory/meter.h"

enum {
    DEFAULT_BYTES = 64 << 20, /* where config.pbtxt enables it, which gives no size */

    /* What the loop takes on by itself, in at most a few hundred microseconds. */
    LIGHT_KEY = 128 << 10,
    LIGHT_ANSWER = 16 << 10,
};

/* NULL if it may be. */
static const char *why_not_cached(const bd_servable *servable)
{
    return servable->signature->is_random          ? "its answers are random"
           : servable->config->sequence_batching   ? "it keeps state between requests"
           : servable->config->ensemble_scheduling ? "it is an ensemble"
                                                   : NULL;
}

bd_status bd_servable_open_cache(bd_servable *servable, const bd_load_options *options, bd_error *err)
{
    const Inference__ResponseCache *setting = servable->config->response_cache;
    size_t bytes = setting && setting->enable ? DEFAULT_BYTES : 0;
    if (bd_config_gives(options->config, servable->name, BD_KEY_RESPONSE_CACHE))
        bytes = bd_config_model_number(options->config, servable->name, BD_KEY_RESPONSE_CACHE);
    const char *reason = why_not_cached(servable);
    if (bytes && reason && options->warns)
        bd_log(BD_LOG_WARNING, "model \"%s\": response_cache is ignored, as %s", servable->name, reason);
    return bytes && !reason ? bd_cache_new(bytes, &servable->cache, err) : BD_OK;
}

static bd_cache_key key_of(const bd_call *call)
{
    const bd_infer *infer = &call->infer;
    return (bd_cache_key){infer->inputs, infer->signature->input_count, infer->is_bare, call->lookup.hash};
}

static bool reserve_more(void *memory, size_t bytes)
{
    bd_error ignored;
    return bd_reservation_grow(memory, bytes, &ignored) == BD_OK;
}

/* False if it fails. The call then runs as a miss does: the queue can wait for memory, and counts errors. */
static bool reply_with(bd_call *call, const nd_array *outputs, bd_call_work *write_reply)
{
    size_t count = call->infer.signature->output_count;
    memcpy(call->infer.outputs, outputs, count * sizeof *outputs);
    nd_meter meter;
    bd_error ignored;
    nd_meter_start(&meter, 0, reserve_more, &call->memory);
    bool is_written = write_reply(call, &ignored) == BD_OK;
    nd_meter_stop(&meter);
    for (size_t i = 0; i < count; i++)
        nd_release(&call->infer.outputs[i]);
    if (!is_written)
        bd_call_hold_inputs(call);
    return is_written;
}

void bd_call_look_up(bd_call *call, bd_call_work *write_reply, bool is_on_loop)
{
    bd_cache *cache = call->servable->cache;
    bd_cache_key key = key_of(call);
    call->lookup.outcome = BD_LOOKUP_HEAVY;
    if (is_on_loop && bd_cache_measure(key.arrays, key.count) > LIGHT_KEY)
        return;
    uint64_t start_ns = bd_now_ns();
    bd_cache_hash(cache, &key);
    BD_AUTO(bd_cache_entry) entry = bd_cache_find(cache, &key);
    call->lookup.hash = key.hash;
    call->lookup.ns = bd_now_ns() - start_ns;
    if (entry && is_on_loop && bd_cache_entry_answer_bytes(entry) > LIGHT_ANSWER)
        return;
    bool is_hit = entry && reply_with(call, bd_cache_entry_answer(entry), write_reply);
    call->lookup.outcome = is_hit ? BD_LOOKUP_HIT : BD_LOOKUP_MISS;
    call->trace.cache_hits = is_hit;
    if (is_hit)
        bd_queue_count_hit(call->servable->queue, call->arrival_ns, call->lookup.ns);
}

void bd_call_keep_outputs(bd_call *call)
{
    uint64_t start_ns = bd_now_ns();
    bd_cache_key key = key_of(call);
    bd_cache_add(call->servable->cache, &key, call->infer.outputs, call->infer.signature->output_count);
    call->lookup.outcome = BD_LOOKUP_NONE; /* it may run again, if its reply finds no room */
    bd_queue_count_lookups(call->servable->queue, (bd_duration){0},
                           (bd_duration){1, call->lookup.ns + bd_now_ns() - start_ns});
}
