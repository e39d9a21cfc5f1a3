#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "core/threads/workers.h"
#include "server/codec/rest.h"

static const char help[] =
    "Usage: batchd run MODEL REQUEST.json\n\n"
    "Answers one infer request without a server, and prints the reply as JSON. A REQUEST of -\n"
    "is read from standard input.\n\n"
    "Options:\n"
    "  -h, --help  show this help\n\n"
    "Example:\n"
    "  batchd inspect --request model.onnx | batchd run model.onnx -\n";

static bd_status run(const char *model_path, const char *request_path, bd_error *err)
{
    BD_AUTO(bd_version) version = NULL;
    BD_AUTO_INFER infer = {0};
    BD_TRY(bd_cli_load(model_path, ND_PRECISION_FP32, &version, err));
    const bd_served_model *served = bd_version_model(version);
    BD_TRY(bd_cli_read_request(request_path, served, &infer, err));
    BD_TRY(nd_workers_start(nd_workers_default_count(), err));
    bd_status status = bd_served_model_run(served, &infer, err);
    nd_workers_stop();
    BD_TRY(status);

    BD_AUTO_BYTES reply = {0};
    size_t json_size;
    for (size_t i = 0; i < infer.wanted_count; i++)
        infer.wanted[i].is_binary = false;
    BD_TRY(bd_rest_write_reply(&infer, version->name, version->number, &reply, &json_size, err));
    fwrite(reply.data, 1, reply.size, stdout);
    putchar('\n');
    return BD_OK;
}

int bd_cli_run(int argc, char **argv)
{
    int code = bd_cli_read_flags(argc, argv, &(bd_flag){0}, help);
    if (code != BD_GO_ON)
        return code;
    if (argc - optind != 2)
        return bd_cli_misuse(argv[0], "expected a MODEL and a REQUEST.json");
    bd_error err;
    return bd_cli_exit(run(argv[optind], argv[optind + 1], &err), &err);
}
