#include "model/passes/passes.h"

bd_status bd_graph_optimize(bd_graph *graph BD_UNUSED, bd_error *err BD_UNUSED)
{
    return BD_OK;
}
