/* The config under which a stateful model is loaded as a plain one. */
#include <math.h>

#include "serving/sequences/ports.h"

/* A copy of a list of messages, with room for `more`. NULL if there is no memory. */
static void *lengthen(bd_tree *tree, const void *list, size_t count, size_t more)
{
    void *longer = bd_tree_allocate(tree, (count + more) * sizeof(void *));
    return longer && count ? memcpy(longer, list, count * sizeof(void *)) : longer;
}

/* Errors in it will point at `source`. */
static void *message_for(bd_tree *tree, const ProtobufCMessageDescriptor *schema, const void *source)
{
    void *message = bd_tree_new_message(tree, schema);
    if (message)
        *bd_tree_place(message) = *bd_tree_place(source);
    return message;
}

static bd_status add_input(bd_tree *tree, char *name, const void *source, bd_error *err)
{
    bd_model_config *config = tree->root;
    Inference__ConfigInput *input = message_for(tree, &inference__config_input__descriptor, source);
    if (!input)
        return bd_no_memory(err);
    input->name = name;
    config->input[config->n_input++] = input;
    return BD_OK;
}

static bd_status add_inputs(bd_tree *tree, const Inference__SequenceBatching *batching, bd_error *err)
{
    bd_model_config *config = tree->root;
    config->input =
        lengthen(tree, config->input, config->n_input, batching->n_control_input + batching->n_state);
    if (!config->input)
        return bd_no_memory(err);
    for (size_t i = 0; i < batching->n_control_input; i++)
        BD_TRY(add_input(tree, batching->control_input[i]->name, batching->control_input[i], err));
    for (size_t i = 0; i < batching->n_state; i++)
        BD_TRY(add_input(tree, batching->state[i]->input_name, batching->state[i], err));
    return BD_OK;
}

/* A state that the config lists as an output too is there already. */
static bd_status add_outputs(bd_tree *tree, const Inference__SequenceBatching *batching, bd_error *err)
{
    bd_model_config *config = tree->root;
    config->output = lengthen(tree, config->output, config->n_output, batching->n_state);
    if (!config->output)
        return bd_no_memory(err);
    for (size_t i = 0; i < batching->n_state; i++) {
        size_t place = 0;
        while (place < config->n_output &&
               strcmp(config->output[place]->name, batching->state[i]->output_name) != 0)
            place++;
        if (place < config->n_output)
            continue;
        config->output[place] = message_for(tree, &inference__config_output__descriptor, batching->state[i]);
        if (!config->output[place])
            return bd_no_memory(err);
        config->output[config->n_output++]->name = batching->state[i]->output_name;
    }
    return BD_OK;
}

/* No sequence has a slot of its own, so a strategy only says how long a batch waits, and for how many. */
static bd_status add_strategy(bd_tree *tree, const Inference__SequenceBatching *batching, bd_error *err)
{
    bd_model_config *config = tree->root;
    Inference__DynamicBatching *dynamic =
        message_for(tree, &inference__dynamic_batching__descriptor, batching);
    int32_t *sizes = bd_tree_allocate(tree, 2 * sizeof *sizes);
    if (!dynamic || !sizes)
        return bd_no_memory(err);
    config->dynamic_batching = dynamic;
    if (batching->strategy_case == INFERENCE__SEQUENCE_BATCHING__STRATEGY_OLDEST) {
        dynamic->preferred_batch_size = batching->oldest->preferred_batch_size;
        dynamic->n_preferred_batch_size = batching->oldest->n_preferred_batch_size;
        dynamic->max_queue_delay_microseconds = batching->oldest->max_queue_delay_microseconds;
    } else if (batching->strategy_case == INFERENCE__SEQUENCE_BATCHING__STRATEGY_DIRECT) {
        float part = batching->direct->minimum_slot_utilization;
        if (part < 0 || part > 1) {
            bd_error_set(err, BD_INVALID, "minimum_slot_utilization must be from 0 to 1");
            return bd_tree_locate(tree, batching->direct, err);
        }
        if (part == 0 || !config->max_batch_size)
            return BD_OK;
        sizes[1] = config->max_batch_size;
        sizes[0] = (int32_t)fmin((double)ceilf(part * (float)sizes[1]), sizes[1]);
        dynamic->preferred_batch_size = sizes;
        dynamic->n_preferred_batch_size = 2;
        dynamic->max_queue_delay_microseconds = batching->direct->max_queue_delay_microseconds;
    }
    return BD_OK;
}

bd_status bd_config_for_one_step(bd_tree *tree, bd_error *err)
{
    bd_model_config *config = tree->root = bd_tree_copy_message(tree, tree->root);
    if (!config)
        return bd_no_memory(err);
    const Inference__SequenceBatching *batching = config->sequence_batching;
    if (config->dynamic_batching || batching->iterative_sequence) {
        bd_error_set(
            err, BD_INVALID, "%s",
            config->dynamic_batching
                ? "expected sequence_batching or dynamic_batching, but not both"
                : "iterative_sequence needs a model that reschedules its requests, which ONNX cannot");
        return bd_tree_locate(tree, batching, err);
    }
    /* A list that is left out will be the model's whole list. */
    if (config->n_input)
        BD_TRY(add_inputs(tree, batching, err));
    if (config->n_output)
        BD_TRY(add_outputs(tree, batching, err));
    return add_strategy(tree, batching, err);
}
