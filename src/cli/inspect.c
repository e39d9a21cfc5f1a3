#include <getopt.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "server/codec/rest.h"
#include "serving/ensemble/ensemble.h"
#include "serving/format/json_writer.h"
#include "serving/infer/sample.h"
#include "serving/served_model/warmup.h"

enum {
    LONGEST_SHOWN_REQUEST = 16 << 10,
    WIDEST_COLUMN = 44,
};

static const char help[] =
    "Usage: batchd inspect [--request] MODEL\n\n"
    "Shows a model's inputs and outputs, the steps that run it, whether a GPU can\n"
    "run them, and a request to try.\n"
    "In a batch, each step runs in one of these ways:\n"
    "  stacked     one call for all requests that agree on the trailing axes\n"
    "  per member  one call for each request\n"
    "  view        no data moves\n"
    "  cached      worked out once for each request shape\n"
    "  dynamic     its shapes depend on the data, so only a run tells\n\n"
    "Options:\n"
    "      --request  print only the request, as JSON\n"
    "  -h, --help     show this help\n\n"
    "Example:\n"
    "  batchd inspect --request model.onnx | curl -d @- localhost:8000/v2/models/model/infer\n";

static const char *const kind_names[] = {
    [BD_STEP_CACHED] = "cached",         [BD_STEP_VIEW] = "view",       [BD_STEP_STACKED] = "stacked",
    [BD_STEP_PER_MEMBER] = "per member", [BD_STEP_DYNAMIC] = "dynamic",
};

/* Names come from the model's file, so they are made safe for the terminal. */
static void print_text(const char *text, int width)
{
    char shown[BD_MESSAGE_SIZE];
    printf("%-*s", width, bd_printable(text, shown, sizeof shown));
}

static void widen(int *width, const char *text)
{
    int size = (int)strnlen(text, WIDEST_COLUMN);
    *width = BD_MAX(*width, size);
}

static void print_ports(const char *title, const bd_port *ports, size_t count)
{
    int width = 0;
    for (size_t i = 0; i < count; i++)
        widen(&width, ports[i].name);
    printf("\n%s:\n", title);
    for (const bd_port *port = ports; port < ports + count; port++) {
        printf("  ");
        print_text(port->name, width);
        printf("  %-6s  %s", nd_dtype_name(port->dtype),
               port->shape.rank < 0 ? "any shape" : nd_shape_text(&port->shape).text);
        BD_AUTO_BYTES classes = {0};
        if (port->classes.data)
            bd_json_write_data(&classes, &port->classes);
        if (classes.size)
            printf("  classes %.*s", (int)classes.size, classes.data);
        putchar('\n');
    }
}

static void print_steps(const bd_step_info *steps, size_t count)
{
    size_t totals[BD_COUNT(kind_names)] = {0};
    int op_width = 0, shape_width = 0;
    for (size_t i = 0; i < count; i++) {
        totals[steps[i].kind]++;
        widen(&op_width, steps[i].op);
        widen(&shape_width, steps[i].shape.rank < 0 ? "?" : nd_shape_text(&steps[i].shape).text);
    }
    printf("\nSteps (%zu", count);
    for (size_t kind = 0, listed = 0; kind < BD_COUNT(totals); kind++)
        if (totals[kind])
            printf("%s %zu %s", listed++ ? "," : ":", totals[kind], kind_names[kind]);
    printf("), with the shapes of the request below:\n");
    for (const bd_step_info *step = steps; step < steps + count; step++) {
        printf("  %-10s  ", kind_names[step->kind]);
        print_text(step->op, op_width);
        printf("  %-*s  ", shape_width, step->shape.rank < 0 ? "?" : nd_shape_text(&step->shape).text);
        print_text(step->node, 0);
        putchar('\n');
    }
}

static bd_status print_plan(bd_model *model, const bd_infer *sample, bd_error *err)
{
    size_t count = bd_model_step_count(model);
    BD_AUTO_FREE bd_step_info *steps = calloc(count + 1, sizeof *steps);
    if (!steps)
        return bd_no_memory(err);
    BD_TRY(bd_model_describe(model, sample->inputs, steps, err));
    print_steps(steps, count);

    bd_error obstacle;
    bool is_supported = bd_model_check_device(model, &obstacle) == BD_OK;
    printf("\nGPU: %s", is_supported ? "supported" : "not supported: ");
    print_text(is_supported ? "" : obstacle.message, 0);
    putchar('\n');
    return BD_OK;
}

static void print_links(const bd_pipeline *pipeline, const char *verb, const bd_link *links, size_t count)
{
    for (const bd_link *link = links; link < links + count; link++) {
        printf("       %-6s ", verb);
        print_text(pipeline->tensors[link->tensor].name, 0);
        printf(" as ");
        print_text(link->port, 0);
        putchar('\n');
    }
}

static void print_pipeline(const bd_pipeline *pipeline)
{
    printf("\nSteps of the ensemble, each after those that it waits for:\n");
    for (size_t i = 0; i < pipeline->step_count; i++) {
        const bd_pipeline_step *step = &pipeline->steps[pipeline->order[i]];
        printf("%4zu. ", pipeline->order[i] + 1);
        print_text(step->config->model_name, 0);
        if (step->config->model_version > 0)
            printf(", version %s", step->version);
        putchar('\n');
        print_links(pipeline, "reads", step->inputs, step->input_count);
        print_links(pipeline, "writes", step->outputs, step->output_count);
    }
    printf("'batchd check REPOSITORY' tells whether those models fit.\n");
}

static bd_status make_sample(const bd_version *version, bd_infer *sample, bd_error *err)
{
    if (bd_version_model(version))
        return bd_served_model_sample(bd_version_model(version), BD_SAMPLE_EXTENT, sample, err);
    BD_TRY(bd_infer_init(sample, bd_version_infer(version)->signature, NULL, err));
    return bd_sample_fill(sample, BD_SAMPLE_EXTENT, err);
}

static bd_status inspect(const char *path, bool only_request, bd_error *err)
{
    BD_AUTO(bd_version) version = NULL;
    BD_TRY(bd_cli_load_any(path, ND_PRECISION_FP32, &version, err));
    const bd_served_model *served = bd_version_model(version);
    const bd_signature *signature = bd_version_infer(version)->signature;
    if (!only_request) {
        printf("Model ");
        print_text(version->name, 0);
        printf(", version %s\n", version->number);
        print_ports("Inputs", signature->inputs, bd_listed_inputs(signature));
        if (signature->unlisted_count)
            print_ports("Inputs with defaults", signature->inputs + bd_listed_inputs(signature),
                        signature->unlisted_count);
        print_ports("Outputs", signature->outputs, signature->output_count);
    }

    BD_AUTO_INFER sample = {0};
    BD_AUTO_BYTES request = {0};
    size_t json_size;
    BD_TRY(make_sample(version, &sample, err));
    BD_TRY(bd_rest_write_request(signature, sample.inputs, BD_DATA_JSON, &request, &json_size, err));
    if (!only_request && served) {
        BD_TRY(bd_served_model_admit(served, &sample, err));
        BD_TRY(print_plan(served->model, &sample, err));
    }
    if (!only_request && bd_version_ensemble(version))
        print_pipeline(&bd_version_ensemble(version)->pipeline);
    if (!only_request)
        printf("\nA request to try:\n");
    if (only_request || request.size <= LONGEST_SHOWN_REQUEST)
        fwrite(request.data, 1, request.size, stdout);
    else
        printf("  It has %zu bytes; 'batchd inspect --request MODEL' prints it.", request.size);
    putchar('\n');
    return BD_OK;
}

int bd_cli_inspect(int argc, char **argv)
{
    bool only_request = false;
    const bd_flag flags[] = {{{.name = "request"}, .is_on = &only_request}, {{0}}};
    int code = bd_cli_read_flags(argc, argv, flags, help);
    if (code != BD_GO_ON)
        return code;
    if (argc - optind != 1)
        return bd_cli_misuse(argv[0], "expected one MODEL");
    bd_error err;
    return bd_cli_exit(inspect(argv[optind], only_request, &err), &err);
}
