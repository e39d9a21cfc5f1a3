#include <getopt.h>
#include <stdio.h>

#include "base/clock.h"
#include "cli/bench/client.h"
#include "cli/cli.h"
#include "core/threads/workers.h"
#include "server/codec/profile.h"
#include "serving/served_model/warmup.h"

static const char help[] =
    "Usage: batchd profile [--address ADDR] [--top N]\n"
    "       batchd profile MODEL [REQUEST.json] [--batch N] [--count N] [--top N] [--precisions]\n\n"
    "Shows where the time goes: by node and op, with GFLOP/s, stacking and layout penalties.\n"
    "The first form reads a running server's profiler, which engine.profiler or POST /v2/profile\n"
    "turns on. The second runs a model without a server, on a made-up request unless one is given;\n"
    "a REQUEST of - is read from standard input.\n\n"
    "Options:\n"
    "      --address ADDR  the server, as [https://]HOST:PORT or unix:PATH (127.0.0.1:8000)\n"
    "      --batch N       copies of the request in a batch (4)\n"
    "      --count N       batches to measure, after one that warms up (5)\n"
    "      --precisions    show each precision's speed and error instead\n"
    "      --top N         the most rows to show in a table (20)\n"
    "  -h, --help          show this help\n" BD_CLIENT_HELP;

typedef struct options {
    bd_offline_run run;
    const char *address;
    uint64_t top;
    bool compares;
} options;

static bd_status ask_server(const char *address, nd_profile *profile, bd_error *err)
{
    BD_AUTO_BYTES body = {0};
    BD_TRY(bd_client_fetch(address, "/v2/profile", 10 * BD_NS_PER_S, &body, err));
    return bd_profile_read(&body, profile, err) == BD_OK ? BD_OK : bd_error_prefix(err, "%s", address);
}

static bd_status measure_model(const bd_offline_run *given, nd_profile *profile, bd_error *err)
{
    BD_AUTO(bd_version) version = NULL;
    BD_AUTO_INFER infer = {0};
    BD_TRY(bd_cli_load(given->model, ND_PRECISION_FP32, &version, err));
    const bd_served_model *served = bd_version_model(version);
    BD_TRY(given->request ? bd_cli_read_request(given->request, served, &infer, err)
                          : bd_served_model_sample(served, BD_SAMPLE_EXTENT, &infer, err));
    BD_TRY(bd_served_model_admit(served, &infer, err));
    BD_TRY(nd_workers_start(nd_workers_default_count(), err));
    bd_status status = bd_cli_run_copies(served, &infer, given->batch, err);
    nd_profiler_set_mode(ND_PROFILER_ALL);
    for (uint64_t i = 0; i < given->count && status == BD_OK; i++)
        status = bd_cli_run_copies(served, &infer, given->batch, err);
    nd_workers_stop();
    return status == BD_OK ? nd_profile_take(profile, err) : status;
}

static bd_status show(const options *given, bd_error *err)
{
    ND_AUTO_PROFILE profile = {0};
    BD_TRY(given->run.model ? measure_model(&given->run, &profile, err)
                            : ask_server(given->address ? given->address : "127.0.0.1:8000", &profile, err));
    nd_profile_print(&profile, given->top, stdout);
    if (profile.mode == ND_PROFILER_DISABLED)
        puts("\nTo turn the profiler on, set engine.profiler = all, or POST {\"mode\": \"all\"} to "
             "/v2/profile.");
    return BD_OK;
}

int bd_cli_profile(int argc, char **argv)
{
    options given = {.top = 20};
    const bd_flag flags[] = {
        {{.name = "address"}, .text = &given.address},       {BD_COUNT_FLAG("batch", 4096), &given.run.batch},
        {BD_COUNT_FLAG("count", 1000000), &given.run.count}, {BD_COUNT_FLAG("top", 1000000), &given.top},
        {{.name = "precisions"}, .is_on = &given.compares},  {{0}}};
    int code = bd_cli_read_flags(argc, argv, flags, help);
    if (code != BD_GO_ON)
        return code;
    given.run.model = optind < argc ? argv[optind++] : NULL;
    given.run.request = optind < argc ? argv[optind++] : NULL;
    if (optind < argc)
        return bd_cli_misuse(argv[0], "expected at most a MODEL and a REQUEST.json");
    if (given.run.model && given.address)
        return bd_cli_misuse(argv[0], "expected a MODEL or --address, but got both");
    if ((given.run.batch || given.run.count || given.compares) && !given.run.model)
        return bd_cli_misuse(argv[0], "--batch, --count and --precisions need a MODEL");
    given.run.batch = given.run.batch ? given.run.batch : 4;
    given.run.count = given.run.count ? given.run.count : 5;
    bd_error err;
    return bd_cli_exit(given.compares ? bd_cli_compare_precisions(&given.run, &err) : show(&given, &err),
                       &err);
}
