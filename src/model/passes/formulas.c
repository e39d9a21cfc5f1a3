/* Joins element-wise nodes that feed only each other into one step, whose inner values never leave the cache.
 * Those that follow from shapes alone stay apart, since the shape cache spares a run their work. */
#include "core/ops/formula.h"
#include "model/passes/rewrite.h"

typedef struct joined {
    nd_formula formula;
    size_t input_count;
    bd_value *inputs[ND_FORMULA_INPUTS];
    int results[BD_MAX_MATCH]; /* in the formula, of each node of the match */
} joined;

static bool formula_of(const bd_node *node, nd_formula *formula)
{
    if (!node || !node->op->formula || node->input_count > ND_FORMULA_INPUTS || !bd_result(node))
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype == ND_STRING)
            return false;
    formula->count = 0;
    node->op->formula(node, formula);
    return formula->count > 0;
}

/* How the formula names a value; -1 if it has no room for another input. */
static int operand_for(bd_value *value, const bd_match *match, joined *all)
{
    for (size_t i = 0; i < match->count; i++)
        if (match->nodes[i] == value->producer)
            return all->results[i];
    for (size_t i = 0; i < all->input_count; i++)
        if (all->inputs[i] == value)
            return (int)i;
    if (all->input_count == ND_FORMULA_INPUTS)
        return -1;
    all->inputs[all->input_count] = value;
    return (int)all->input_count++;
}

/* Each node of the match comes after all that read it. False if they are too much for one formula. */
static bool join(const bd_match *match, joined *all)
{
    *all = (joined){0};
    for (size_t n = match->count; n-- > 0;) {
        nd_formula own;
        int first = all->formula.count;
        if (!formula_of(match->nodes[n], &own) || first + own.count > ND_FORMULA_TERMS)
            return false;
        for (nd_term *term = own.terms; term < own.terms + own.count; term++) {
            for (int *in = term->in; in < term->in + nd_term_arity(term); in++) {
                *in = *in >= ND_FORMULA_INPUTS ? *in + first
                                               : operand_for(match->nodes[n]->inputs[*in], match, all);
                if (*in < 0)
                    return false;
            }
            all->results[n] = nd_formula_add(&all->formula, *term);
        }
    }
    return true;
}

static bool is_read_only_by(const bd_match *match, const bd_value *value)
{
    size_t uses = 0;
    for (const bd_use *use = value->readers; use && bd_match_holds(match, use->node); use = use->next)
        uses++;
    return uses == value->uses;
}

/* Takes the producers of what only the match reads, while they fit. A value is looked at again for each of
 * its readers that joins, so the last of them takes it. */
static void grow(bd_match *match, const bool *is_data, joined *all)
{
    for (size_t n = 0; n < match->count; n++)
        for (size_t i = 0; i < match->nodes[n]->input_count; i++) {
            const bd_value *input = match->nodes[n]->inputs[i];
            if (!input || !input->producer || !is_data[input->id] || bd_match_holds(match, input->producer) ||
                !is_read_only_by(match, input))
                continue;
            joined larger;
            bd_take(match, input->producer);
            if (join(match, &larger))
                *all = larger;
            else
                match->count--;
        }
}

static bd_status fuse_before(bd_graph *graph, bd_node *last, const bool *is_data, bd_error *err)
{
    bd_match match = {1, {last}};
    joined all;
    if (!join(&match, &all))
        return BD_OK;
    grow(&match, is_data, &all);
    /* One node gains too if it would take several passes. */
    int passes = 0;
    for (int t = 0; t < all.formula.count; t++)
        passes += all.formula.terms[t].kind != ND_TERM_NUMBER;
    if (passes < 2)
        return BD_OK;
    bd_match in_order = {0}; /* so that the step has the name of its first stage */
    while (match.count > 0)
        bd_take(&in_order, match.nodes[--match.count]);
    bd_node_spec spec = {
        .inputs = all.inputs,
        .input_count = all.input_count,
        BD_ATTRIBUTES(BD_ATTR("formula", &all.formula, ND_U8, ND_SHAPE(sizeof all.formula)))};
    return bd_fuse(graph, &in_order, last, ".Elementwise", &spec, err);
}

/* Marks the values that depend on the elements of the graph's inputs, or on chance. */
static void find_data(const bd_graph *graph, bool *is_data)
{
    for (size_t i = 0; i < graph->input_count; i++)
        is_data[graph->inputs[i]->id] = true;
    for (const bd_node *node = graph->nodes; node; node = node->next) {
        bool varies = node->op->flags & BD_OP_RANDOM;
        for (size_t i = 0; i < node->input_count && !(node->op->flags & BD_OP_READS_SHAPE); i++)
            varies |= node->inputs[i] && is_data[node->inputs[i]->id];
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                is_data[node->outputs[i]->id] = varies;
    }
}

bd_status bd_join_formulas(bd_graph *graph, bd_error *err)
{
    if (graph->target.stream)
        return BD_OK;
    /* Each new step adds a value, which stays unmarked. */
    BD_AUTO_FREE bool *is_data = calloc(2 * graph->value_count + 1, sizeof *is_data);
    BD_AUTO_FREE bd_value **results = calloc(graph->value_count + 1, sizeof(bd_value *));
    if (!is_data || !results)
        return bd_no_memory(err);
    find_data(graph, is_data);
    size_t count = 0;
    for (const bd_node *node = graph->nodes; node; node = node->next)
        if (node->op->formula && bd_result(node) && is_data[bd_result(node)->id])
            results[count++] = bd_result(node);
    while (count-- > 0)
        if (results[count]->producer)
            BD_TRY(fuse_before(graph, results[count]->producer, is_data, err));
    bd_graph_remove_dead(graph);
    return BD_OK;
}
