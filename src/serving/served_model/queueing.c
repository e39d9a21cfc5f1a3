#include "serving/served_model/queueing.h"

#include "base/log.h"

static void warn(const bd_tree *tree, const void *item, bd_error *note)
{
    bd_tree_locate(tree, item, note);
    bd_log(BD_LOG_WARNING, "%s", note->message);
}

static void warn_of_unused(const bd_tree *tree, const Inference__QueuePolicy *policy, bool is_default)
{
    if (policy && policy->timeout_action == INFERENCE__QUEUE_POLICY__TIMEOUT_ACTION__DELAY)
        warn(tree, policy,
             &(bd_error){.message = "timeout_action DELAY is ignored, so a late request keeps its place"});
    if (policy && policy->max_queue_size && !is_default)
        warn(tree, policy,
             &(bd_error){.message = "max_queue_size is ignored here, as all priority levels share a queue"});
}

/* The smallest preferred size ends the delay, and the largest limits the batch. */
static bd_status read_batching(const Inference__DynamicBatching *batching, bd_batch_policy *policy,
                               bd_error *err)
{
    if (batching->priority_levels &&
        (!batching->default_priority_level || batching->default_priority_level > batching->priority_levels))
        return bd_fail(err, BD_INVALID, "default_priority_level must be from 1 to priority_levels");
    int64_t largest = 0;
    for (size_t i = 0; i < batching->n_preferred_batch_size; i++) {
        int64_t size = batching->preferred_batch_size[i];
        if (size < 1 || (policy->max_batch_size && size > policy->max_batch_size))
            return bd_fail(err, BD_INVALID, "preferred_batch_size must be from 1 to max_batch_size");
        largest = BD_MAX(largest, size);
        policy->enough_rows = i ? BD_MIN(policy->enough_rows, size) : size;
    }
    if (largest)
        policy->max_batch_size = largest;
    policy->max_delay_ns = bd_ns_from_us(batching->max_queue_delay_microseconds);
    if (batching->default_queue_policy && batching->default_queue_policy->max_queue_size)
        policy->queue_limit = batching->default_queue_policy->max_queue_size;
    return BD_OK;
}

bd_status bd_queueing_make(bd_queueing *queueing, const bd_contract *contract, const bd_config *config,
                           bool warns, bd_error *err)
{
    const char *name = contract->config->name;
    const Inference__DynamicBatching *batching = contract->config->dynamic_batching;
    bd_batch_policy own = bd_config_policy(config, name), policy = own;
    policy.max_batch_size = contract->config->max_batch_size;
    if (batching && read_batching(batching, &policy, err) != BD_OK)
        return bd_tree_locate(&contract->tree, batching, err);
    if (batching && warns) {
        warn_of_unused(&contract->tree, batching->default_queue_policy, true);
        for (size_t i = 0; i < batching->n_priority_queue_policy; i++)
            warn_of_unused(&contract->tree, batching->priority_queue_policy[i]->value, false);
    }

    if (bd_config_gives(config, name, BD_KEY_MAX_BATCH_SIZE)) {
        policy.max_batch_size = own.max_batch_size;
        policy.enough_rows = 0;
    }
    if (bd_config_gives(config, name, BD_KEY_MAX_DELAY))
        policy.max_delay_ns = own.max_delay_ns;
    if (bd_config_gives(config, name, BD_KEY_QUEUE_LIMIT))
        policy.queue_limit = own.queue_limit;
    *queueing = (bd_queueing){policy, batching, bd_config_gives(config, name, BD_KEY_TIMEOUT)};
    return BD_OK;
}

uint64_t bd_queueing_priority(const bd_queueing *queueing, uint64_t asked)
{
    const Inference__DynamicBatching *batching = queueing->batching;
    bool takes_default =
        batching && batching->priority_levels && (!asked || asked > batching->priority_levels);
    return takes_default ? batching->default_priority_level : asked;
}

void bd_queueing_admit(const bd_queueing *queueing, bd_infer *infer)
{
    const Inference__DynamicBatching *batching = queueing->batching;
    if (!batching)
        return;
    infer->priority = bd_queueing_priority(queueing, infer->priority);

    const Inference__QueuePolicy *policy = batching->default_queue_policy;
    for (size_t i = 0; i < batching->n_priority_queue_policy; i++)
        if (batching->priority_queue_policy[i]->key == infer->priority)
            policy = batching->priority_queue_policy[i]->value;
    if (!policy || queueing->has_own_timeout ||
        policy->timeout_action != INFERENCE__QUEUE_POLICY__TIMEOUT_ACTION__REJECT)
        return;
    uint64_t timeout_ns = bd_ns_from_us(policy->default_timeout_microseconds);
    if (timeout_ns && (!infer->timeout_ns || timeout_ns < infer->timeout_ns))
        infer->timeout_ns = timeout_ns;
}
