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
#include "cli/bench/report.h"
#include "cli/cli.h"
#include "config/keys.h"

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

enum {
    CONNECTIONS,
    COUNT,
    DURATION,
    WARMUP,
    TIMEOUT,
    EXTENT,
    NUMBER_COUNT,
};

static const uint64_t NOT_GIVEN = UINT64_MAX, DEFAULT_TIMEOUT_NS = 60 * BD_NS_PER_S;

/* They are read as the config file's values are. */
static const bd_key_info number_flags[NUMBER_COUNT] = {
    [CONNECTIONS] = {.name = "connections", .kind = BD_VALUE_COUNT, .least = 1, .most = 100000},
    [COUNT] = {.name = "count", .kind = BD_VALUE_COUNT, .least = 1, .most = UINT64_C(1000000000000)},
    [DURATION] = {.name = "duration", .kind = BD_VALUE_DURATION, .least = 1},
    [WARMUP] = {.name = "warmup", .kind = BD_VALUE_DURATION},
    [TIMEOUT] = {.name = "timeout", .kind = BD_VALUE_DURATION, .least = 1},
    [EXTENT] = {.name = "extent", .kind = BD_VALUE_COUNT, .least = 1, .most = 1000000},
};

typedef struct options {
    const char *address, *model_path;
    bd_target target;
    const char **files;
    size_t file_count;
    uint64_t numbers[NUMBER_COUNT];
    double rate;
    bool is_binary, is_json;
} options;

static uint64_t number_or(const options *given, int which, uint64_t otherwise)
{
    return given->numbers[which] == NOT_GIVEN ? otherwise : given->numbers[which];
}

static bd_status parse_rate(const char *text, double *rate, bd_error *err)
{
    const char *end = text + strlen(text);
    if (bd_parse_f64(text, end, rate) == end && *rate >= 1e-3 && *rate <= 1e8)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "--rate: expected requests a second, from 0.001 to 1e8, but got \"%s\"",
                   text);
}

static bd_status take_flag(options *given, int flag, bd_error *err)
{
    switch (flag) {
    case 'a':
        given->address = optarg;
        return BD_OK;
    case 'f':
        given->files[given->file_count++] = optarg;
        return BD_OK;
    case 'r':
        return parse_rate(optarg, &given->rate, err);
    case 'b':
        given->is_binary = true;
        return BD_OK;
    case 'j':
        given->is_json = true;
        return BD_OK;
    default:
        if (bd_value_parse(&number_flags[flag], optarg, &given->numbers[flag], err) == BD_OK)
            return BD_OK;
        return bd_error_prefix(err, "--%s", number_flags[flag].name);
    }
}

/* Slashes stay, so that the name can be NAME/versions/2. */
static void write_model_path(bd_bytes *out, const char *model)
{
    bd_bytes_text(out, "/v2/models/");
    for (const unsigned char *c = (const unsigned char *)model; *c; c++)
        bd_bytes_format(out, isalnum(*c) || strchr("-._~/", *c) ? "%c" : "%%%02X", *c);
    bd_bytes_add(out, "", 1);
}

static bd_status prepare_messages(const options *given, uint64_t timeout_ns, bd_messages *messages,
                                  bd_error *err)
{
    for (size_t i = 0; i < given->file_count; i++)
        BD_TRY(bd_messages_add_file(messages, given->files[i], err));
    if (messages->count > 0)
        return BD_OK;
    BD_AUTO_BYTES metadata = {0};
    BD_TRY(bd_client_get(messages->target, given->model_path, "", timeout_ns, &metadata, err));
    return bd_messages_add_sample(messages, &metadata, (int64_t)number_or(given, EXTENT, 32), err);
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
    const cJSON *versions = cJSON_GetObjectItem(tree, "model_stats");
    batch_counts counts = {0};
    for (const cJSON *each = versions ? versions->child : NULL; each; each = each->next) {
        counts.rows += cJSON_GetNumberValue(cJSON_GetObjectItem(each, "inference_count"));
        counts.batches += cJSON_GetNumberValue(cJSON_GetObjectItem(each, "execution_count"));
    }
    return counts;
}

static bd_status measure(const options *given, const bd_traffic *traffic, bd_traffic_stats *stats,
                         bd_error *err)
{
    bd_traffic warmup = *traffic;
    warmup.count = UINT64_MAX;
    warmup.duration_ns = number_or(given, WARMUP, given->numbers[COUNT] == NOT_GIVEN ? BD_NS_PER_S : 0);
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
    bd_traffic traffic = {
        .target = &given->target,
        .connections = number_or(given, CONNECTIONS, given->rate > 0 ? 256 : 32),
        .rate = given->rate,
        .count = number_or(given, COUNT, UINT64_MAX),
        .duration_ns =
            number_or(given, DURATION, given->numbers[COUNT] == NOT_GIVEN ? 10 * BD_NS_PER_S : UINT64_MAX),
        .timeout_ns = number_or(given, TIMEOUT, DEFAULT_TIMEOUT_NS),
        .progress_label = "measuring",
    };
    __attribute__((cleanup(bd_messages_release)))
    bd_messages messages = {&given->target, given->model_path, given->is_binary};
    BD_TRY(prepare_messages(given, traffic.timeout_ns, &messages, err));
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
    options given = {.address = "127.0.0.1:8000", .files = files};
    struct option flags[] = {
        [NUMBER_COUNT] = {"address", required_argument, NULL, 'a'},
        {"request", required_argument, NULL, 'f'},
        {"rate", required_argument, NULL, 'r'},
        {"binary", no_argument, NULL, 'b'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int i = 0; i < NUMBER_COUNT; i++) {
        flags[i] = (struct option){number_flags[i].name, required_argument, NULL, i};
        given.numbers[i] = NOT_GIVEN;
    }

    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag == 'h' || flag == '?' || flag == ':')
            return bd_cli_other_option(argv, flag, help);
        if (take_flag(&given, flag, &err) != BD_OK)
            return bd_cli_misuse(argv[0], "%s", err.message);
    }
    if (argc - optind != 1)
        return bd_cli_misuse(argv[0], "expected the name of one model");
    BD_AUTO_BYTES path = {0};
    write_model_path(&path, argv[optind]);
    given.model_path = path.data;
    bd_status status = path.has_failed
                           ? bd_no_memory(&err)
                           : bd_target_find(given.address, number_or(&given, TIMEOUT, DEFAULT_TIMEOUT_NS),
                                            &given.target, &err);
    if (status == BD_INVALID)
        return bd_cli_misuse(argv[0], "--address: %s", err.message);
    return bd_cli_exit(status == BD_OK ? bench(&given, &err) : status, &err);
}
