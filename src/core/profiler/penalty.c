#include "core/profiler/penalty.h"

#include <string.h>

#include "core/array/layout.h"

const char *const nd_penalty_names[ND_PENALTY_COUNT] = {
    "NON_EWS_ACCESS", "STRIDED_ACCESS", "MIXED_ORDER", "TAD_NON_EWS_ACCESS", "TAD_STRIDED_ACCESS",
};

static nd_penalties access_penalties(const nd_array *a, nd_penalty if_uneven, nd_penalty if_strided)
{
    int64_t step = nd_ews(a);
    return step == 1 ? ND_NO_PENALTY : ND_PENALTY(step == 0 ? if_uneven : if_strided);
}

nd_penalties nd_operand_penalties(const nd_array *const *operands, size_t count)
{
    nd_penalties causes = ND_NO_PENALTY;
    bool has_order[2] = {false, false};
    for (size_t i = 0; i < count; i++) {
        causes |= access_penalties(operands[i], ND_NON_EWS_ACCESS, ND_STRIDED_ACCESS);
        has_order[operands[i]->order] |= !nd_is_vector(operands[i]);
    }
    return has_order[ND_C] && has_order[ND_F] ? causes | ND_PENALTY(ND_MIXED_ORDER) : causes;
}

nd_penalties nd_tad_penalties(const nd_array *layout)
{
    return access_penalties(layout, ND_TAD_NON_EWS_ACCESS, ND_TAD_STRIDED_ACCESS);
}

nd_order_string nd_order_text(const nd_array *const *operands, size_t count)
{
    nd_order_string result = {""};
    char *end = result.text;
    for (size_t i = 0; i < count && i < 4; i++)
        end = stpcpy(stpcpy(end, i ? " x " : ""), operands[i]->order == ND_C ? "C" : "F");
    return result;
}
