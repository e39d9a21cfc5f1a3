#include "model/ops/table.h"

#include <string.h>

/* Each folder's families, ending with NULL. */
extern const bd_operator_family *const bd_tensor_families[],
    *const bd_nn_families[], *const bd_quantized_families[], *const bd_control_families[],
                                                                 *const bd_ml_families[];

static const bd_operator_family *const *const groups[] = {
    bd_tensor_families, bd_nn_families, bd_quantized_families, bd_control_families, bd_ml_families,
};

const bd_operator *bd_operator_at(size_t index)
{
    for (size_t group = 0; group < BD_COUNT(groups); group++) {
        for (const bd_operator_family *const *family = groups[group]; *family; family++) {
            if (index < (*family)->count)
                return &(*family)->operators[index];
            index -= (*family)->count;
        }
    }
    return NULL;
}

static bool serves(const bd_operator *op, const char *domain, const char *name, int opset)
{
    return op->since_opset <= opset && strcmp(op->name, name) == 0 &&
           strcmp(op->domain ? op->domain : "", domain) == 0;
}

const bd_operator *bd_operator_find(const char *domain, const char *name, int opset)
{
    const bd_operator *best = NULL;
    for (size_t group = 0; group < BD_COUNT(groups); group++) {
        for (const bd_operator_family *const *family = groups[group]; *family; family++) {
            for (size_t i = 0; i < (*family)->count; i++) {
                const bd_operator *op = &(*family)->operators[i];
                if (serves(op, domain, name, opset) && (!best || op->since_opset > best->since_opset))
                    best = op;
            }
        }
    }
    return best;
}
