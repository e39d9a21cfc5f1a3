/* batchd bench: loads any server of the Open Inference Protocol. */
#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/float_text.h"
#include "base/json/tree.h"
#include "base/log.h"
#include "cli/bench/messages.h"
#include "cli/bench/traffic.h"
#include "cli/cli.h"

static const char help[] =
    "Usage: batchd bench MODEL [OPTION]...\n"
    "Sends infer requests for MODEL, the name that a running server knows it by, and reports\n"
    "throughput, latency and the mean batch size. It works with any v2 server that speaks HTTP.\n"
    "\n"
    "  --address ADDR    [https://]HOST:PORT or unix:PATH (127.0.0.1:8000)\n"
    "  --request FILE    JSON requests to send in turn; repeatable; - is standard input\n"
    "                    (one made up from the model's metadata)\n"
    "  --extent N        in a made-up request, every free axis but the first (32)\n"
    "  --binary          send and receive tensors as raw bytes, not as JSON\n"
    "  --connections N   each has one request in flight (32, or 256 with --rate)\n"
    "  --rate N          send N requests a second, and count latency from when each was due\n"
    "                    (each connection sends as soon as it is answered)\n"
    "  --count N         stop after N requests\n"
    "  --duration TIME   stop sending after TIME (10s, or no limit with --count)\n"
    "  --warmup TIME     send for TIME before measuring (1s, or 0 with --count)\n"
    "  --timeout TIME    give up on a reply after TIME (60s)\n"
    "  --json            print one JSON object, not a table\n" BD_CLIENT_HELP;

static const uint64_t NOT_GIVEN = UINT64_MAX; /* which a bd_traffic takes as no bound */

typedef struct options {
    const char *address, *model_path;
    bd_target target;
    const char **files;
    size_t file_count;
    bd_traffic traffic;
    uint64_t warmup_ns, extent;
    bool is_binary, is_json;
} options;

static bd_status parse_rate(const char *text, double *rate, bd_error *err)
{
    const char *end = text + strlen(text);
    if (bd_parse_f64(text, end, rate) == end && *rate >= 1e-3 && *rate <= 1e8)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "--rate: expected requests a second, from 0.001 to 1e8, but got \"%s\"",
                   text);
}

/* Slashes stay, so that the name can be NAME/versions/2. */
static void write_model_path(bd_bytes *out, const char *model)
{
    bd_bytes_text(out, "/v2/models/");
    for (const unsigned char *c = (const unsigned char *)model; *c; c++)
        bd_bytes_format(out, isalnum(*c) || strchr("-._~/", *c) ? "%c" : "%%%02X", *c);
    bd_bytes_add(out, "", 1);
}

static bd_status prepare_messages(const options *given, bd_messages *messages, bd_error *err)
{
    for (size_t i = 0; i < given->file_count; i++)
        BD_TRY(bd_messages_add_file(messages, given->files[i], err));
    if (messages->count > 0)
        return BD_OK;
    BD_AUTO_BYTES metadata = {0};
    BD_TRY(bd_client_get(messages->target, given->model_path, "", given->traffic.timeout_ns, &metadata, err));
    return bd_messages_add_sample(messages, &metadata, (int64_t)given->extent, err);
}

typedef struct batch_counts {
    double rows, batches;
} batch_counts;

/* Summed over the model's versions. NaN if the server keeps no statistics. */
static batch_counts read_counts(const bd_traffic *traffic, const char *path)
{
    BD_AUTO_BYTES body = {0};
    bd_error ignored;
    if (bd_client_get(traffic->target, path, "/stats", traffic->timeout_ns, &body, &ignored) != BD_OK)
        return (batch_counts){NAN, NAN};
    BD_AUTO(cJSON) tree = cJSON_ParseWithLength(body.data, body.size);
    batch_counts counts = {0};
    BD_JSON_EACH (each, bd_json_member(tree, "model_stats")) {
        counts.rows += cJSON_GetNumberValue(bd_json_member(each, "inference_count"));
        counts.batches += cJSON_GetNumberValue(bd_json_member(each, "execution_count"));
    }
    return counts;
}

static bd_status measure(const options *given, const bd_traffic *traffic, bd_traffic_stats *stats,
                         bd_error *err)
{
    bd_traffic warmup = *traffic;
    warmup.count = UINT64_MAX;
    warmup.duration_ns = given->warmup_ns;
    warmup.progress_label = "warming up";
    if (warmup.duration_ns > 0)
        BD_TRY(bd_traffic_run(&warmup, stats, err));
    if (stats->is_cut_short)
        return bd_fail(err, BD_UNAVAILABLE, "the warm-up was cut short");

    batch_counts before = read_counts(traffic, given->model_path);
    BD_TRY(bd_traffic_run(traffic, stats, err));
    batch_counts after = read_counts(traffic, given->model_path);
    double batches = after.batches - before.batches, batch_size = (after.rows - before.rows) / batches;
    if (batches <= 0 || !isfinite(batch_size))
        batch_size = NAN;
    if (given->is_json)
        bd_report_json(stats, batch_size);
    else
        bd_report_table(stats, batch_size);

    if (stats->answered.count == 0 && stats->first_failure[0])
        return bd_fail(err, BD_INVALID, "no request was answered; the first failure: %s",
                       stats->first_failure);
    if (stats->first_failure[0])
        bd_log(BD_LOG_WARNING, "the first failure: %s", stats->first_failure);
    return stats->is_cut_short ? bd_fail(err, BD_UNAVAILABLE, "the run was cut short") : BD_OK;
}

static bd_status bench(const options *given, bd_error *err)
{
    bd_traffic traffic = given->traffic;
    __attribute__((cleanup(bd_messages_release)))
    bd_messages messages = {&given->target, given->model_path, given->is_binary};
    BD_TRY(prepare_messages(given, &messages, err));
    traffic.messages = messages.items;
    traffic.message_count = messages.count;

    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    BD_AUTO_FREE bd_traffic_stats *stats = calloc(1, sizeof *stats);
    return stats ? measure(given, &traffic, stats, err) : bd_no_memory(err);
}

int bd_cli_bench(int argc, char **argv)
{
    bd_error err;
    BD_AUTO_FREE const char **files = calloc((size_t)argc, sizeof *files);
    if (!files)
        return bd_cli_exit(bd_no_memory(&err), &err);
    options given = {.address = "127.0.0.1:8000", .files = files, .warmup_ns = NOT_GIVEN, .extent = 32};
    bd_traffic *traffic = &given.traffic;
    *traffic = (bd_traffic){&given.target, .count = NOT_GIVEN, .duration_ns = NOT_GIVEN,
                            .timeout_ns = 60 * BD_NS_PER_S, .progress_label = "measuring"};
    const char *rate = NULL;
    const bd_flag flags[] = {
        {{.name = "address"}, .text = &given.address},
        {{.name = "request"}, .text = files, .count = &given.file_count},
        {{.name = "rate"}, .text = &rate},
        {{.name = "binary"}, .is_on = &given.is_binary},
        {{.name = "json"}, .is_on = &given.is_json},
        {BD_COUNT_FLAG("connections", 100000), &traffic->connections},
        {BD_COUNT_FLAG("count", UINT64_C(1000000000000)), &traffic->count},
        {BD_COUNT_FLAG("extent", 1000000), &given.extent},
        {BD_TIME_FLAG("duration", 1), &traffic->duration_ns},
        {BD_TIME_FLAG("warmup", 0), &given.warmup_ns},
        {BD_TIME_FLAG("timeout", 1), &traffic->timeout_ns},
        {{0}},
    };
    int code = bd_cli_read_flags(argc, argv, flags, help);
    if (code != BD_GO_ON)
        return code;
    if (rate && parse_rate(rate, &traffic->rate, &err) != BD_OK)
        return bd_cli_misuse(argv[0], "%s", err.message);
    if (!traffic->connections)
        traffic->connections = rate ? 256 : 32;
    if (traffic->duration_ns == NOT_GIVEN && traffic->count == NOT_GIVEN)
        traffic->duration_ns = 10 * BD_NS_PER_S;
    if (given.warmup_ns == NOT_GIVEN)
        given.warmup_ns = traffic->count == NOT_GIVEN ? BD_NS_PER_S : 0;
    if (argc - optind != 1)
        return bd_cli_misuse(argv[0], "expected the name of one model");
    BD_AUTO_BYTES path = {0};
    write_model_path(&path, argv[optind]);
    given.model_path = path.data;
    bd_status status = path.has_failed
                           ? bd_no_memory(&err)
                           : bd_target_find(given.address, traffic->timeout_ns, &given.target, &err);
    if (status == BD_INVALID)
        return bd_cli_misuse(argv[0], "--address: %s", err.message);
    return bd_cli_exit(status == BD_OK ? bench(&given, &err) : status, &err);
}
