#include "model/graph/signature.h"

#include <stdlib.h>

static void free_ports(bd_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(ports[i].name);
        nd_release(&ports[i].classes);
        nd_release(&ports[i].fallback);
    }
    free(ports);
}

void bd_signature_release(bd_signature *signature)
{
    free_ports(signature->inputs, signature->input_count);
    free_ports(signature->outputs, signature->output_count);
    *signature = (bd_signature){0};
}
