#include "model/passes/passes.h"

#include "model/passes/rewrite.h"

/* Each pass applies its rule to every node, in running order or in reverse. */
static const struct pass {
    bd_rule *rule;
    bool runs_backwards;
} passes[] = {
    {bd_expand_composite},   {bd_simplify},
    {bd_expand_quantized},   {bd_keep_narrow_weights},
    {bd_multiply_integers},  {bd_find_rounding},
    {bd_make_table},         {bd_find_fourier},
    {bd_fold_pad},           {bd_lower},
    {bd_find_rank},          {bd_skip_copies},
    {bd_name_resized_axes},  {bd_shrink_first},
    {bd_keep_channels_last}, {bd_simplify},
    {bd_shrink_first},       {bd_pick_early, .runs_backwards = true},
    {bd_drop_idle_check},    {bd_fuse_activation},
    {bd_fuse_normalization}, {bd_fuse_attention},
    {bd_drop_rounding},      {bd_fuse_moves},
    {bd_skip_reshapes},      {bd_fuse_group_norm},
    {bd_fold_scales},        {bd_merge_branches},
    {bd_fuse_epilogue},      {bd_fuse_variance},
    {bd_chain_convolutions}, {bd_pass_bytes},
    {bd_fuse_moves},         {bd_join_in_place},
};

/* A rule may free any node, but values last, so the nodes still to come are found through their results. */
static bd_status run_pass(bd_graph *graph, const struct pass *pass, bd_error *err)
{
    BD_AUTO_FREE bd_value **results = calloc(graph->value_count + 1, sizeof(bd_value *));
    if (!results)
        return bd_no_memory(err);
    size_t count = 0;
    for (const bd_node *node = graph->nodes; node; node = node->next)
        if (node->output_count && node->outputs[0])
            results[count++] = node->outputs[0];
    for (size_t i = 0; i < count; i++) {
        bd_node *node = results[pass->runs_backwards ? count - 1 - i : i]->producer;
        if (node)
            BD_TRY(pass->rule(graph, node, err));
    }
    bd_graph_remove_dead(graph);
    return BD_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bd_status bd_graph_optimize(bd_graph *graph, bd_error *err)
{
    bd_graph_remove_dead(graph);
    BD_TRY(bd_share_repeats(graph, err));
    for (bd_node *node = graph->nodes; node; node = node->next) {
        BD_TRY(bd_find_loop_constants(graph, node, err));
        for (size_t i = 0; i < node->attribute_count; i++)
            if (node->attributes[i].graph)
                BD_TRY(bd_graph_optimize(node->attributes[i].graph, err));
    }
    for (size_t i = 0; i < BD_COUNT(passes); i++)
        BD_TRY(run_pass(graph, &passes[i], err));
    return bd_join_formulas(graph, err);
}
