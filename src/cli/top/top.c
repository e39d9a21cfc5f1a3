#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/bench/client.h"
#include "cli/cli.h"
#include "cli/top/scrape.h"

enum {
    FIGURES_WIDTH = 45 + 2 * (BD_HISTORY + 1) /* of the columns before a model's name */
};

static const char help[] =
    "Usage: batchd top [--address ADDR] [--interval TIME] [--count N]\n\n"
    "Shows each model's requests a second, mean batch size, queue, latency and errors over the last\n"
    "interval, from a running server's /metrics. Ctrl-C stops it.\n\n"
    "Options:\n"
    "      --address ADDR   the server, as [https://]HOST:PORT or unix:PATH (127.0.0.1:8000)\n"
    "      --interval TIME  between updates (1s)\n"
    "      --count N        stop after N updates\n"
    "  -h, --help           show this help\n" BD_CLIENT_HELP;

/* Interpolated within its bucket, as Prometheus does. NaN if nothing was answered. */
static double quantile(const bd_model_metrics *now, const bd_model_metrics *before, double share)
{
    double rank = share * (now->answered - before->answered), lower = 0, below = 0;
    for (size_t i = 0; i < now->bucket_count && rank > 0; i++) {
        double upper = now->buckets[i].seconds, count = now->buckets[i].count - before->buckets[i].count;
        if (count >= rank)
            return isinf(upper) ? lower : lower + (upper - lower) * (rank - below) / (count - below);
        lower = upper;
        below = count;
    }
    return NAN;
}

static void print_figure(int width, int decimals, double value)
{
    if (isnan(value))
        printf(" %*s", width, "-");
    else
        printf(" %*.*f", width, decimals, value);
}

static void print_sparkline(const double *values)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const size_t tallest = BD_COUNT(bars) - 1;
    double most = 0;
    for (size_t i = 0; i < BD_HISTORY; i++)
        most = fmax(most, values[i]);
    putchar(' ');
    for (size_t i = 0; i < BD_HISTORY; i++)
        fputs(values[i] > 0 ? bars[lround(values[i] / most * (double)tallest)] : " ", stdout);
}

static void extend(double *history, const double *earlier, double latest)
{
    memcpy(history, earlier + 1, (BD_HISTORY - 1) * sizeof *history);
    history[BD_HISTORY - 1] = latest;
}

static void print_model(bd_model_metrics *now, const bd_model_metrics *before, double seconds)
{
    /* A version that was loaded since, or again, counts from zero. */
    static const bd_model_metrics nothing;
    if (!before || now->answered < before->answered || now->failed < before->failed)
        before = &nothing;
    double rate = (now->answered - before->answered) / seconds;
    bd_model_metrics same = *now;
    if (before != &nothing &&
        !before->bucket_count) /* it had been evicted, and only its answers were shown */
        before = &same;
    double tail = quantile(now, before, 0.99);
    extend(now->rates, before->rates, rate);
    extend(now->tails, before->tails, tail);

    print_figure(7, rate < 100, rate);
    print_sparkline(now->rates);
    print_figure(6, 1, (now->rows - before->rows) / (now->batches - before->batches));
    print_figure(5, 0, now->waiting);
    print_figure(8, 2, 1000 * quantile(now, before, 0.5));
    print_figure(8, 2, 1000 * tail);
    print_sparkline(now->tails);
    print_figure(6, 0, now->failed - before->failed);
    char name[256];
    printf("  %s\n", bd_printable(now->name, name, sizeof name));
}

static void print_states(const bd_scrape *now, const bd_scrape *before)
{
    char states[256];
    if (*now->states.data)
        printf("; models: %s", bd_printable(now->states.data, states, sizeof states));
    if (now->model_byte_limit > 0)
        printf("\non demand: %.1f of %.1f MiB, %.0f evicted since the last update, %.0f requests waiting for "
               "a load",
               now->model_bytes / 0x1p20, now->model_byte_limit / 0x1p20,
               fmax(now->evictions - before->evictions, 0), now->load_waiting);
    fputs("\n\n", stdout);
}

static void print_notable(const bd_bytes *notable)
{
    for (size_t at = 0; at < notable->size;) {
        const char *model = notable->data + at, *state = strchr(model, '\0') + 1;
        char name[256];
        printf(" %-*s  %s\n", FIGURES_WIDTH, state, bd_printable(model, name, sizeof name));
        at += strlen(model) + strlen(state) + 2;
    }
}

static void print_frame(const char *address, bd_scrape *now, const bd_scrape *before, double seconds)
{
    char place[256];
    if (isatty(STDOUT_FILENO))
        fputs("\033[H\033[J", stdout);
    printf("%s: %s, %.0f MiB resident", bd_printable(address, place, sizeof place),
           now->is_ready ? "ready" : "not ready", now->resident_bytes / 0x1p20);
    print_states(now, before);
    printf(" %7s %*s %6s %5s %8s %8s %*s %6s  %s\n", "REQ/S", BD_HISTORY, "", "BATCH", "QUEUE", "P50 MS",
           "P99 MS", BD_HISTORY, "", "ERRORS", "MODEL");
    for (size_t i = 0; i < now->count; i++)
        if (now->readings[i].bucket_count) /* or else it has been evicted */
            print_model(&now->readings[i], bd_scrape_find(before, now->readings[i].name, i), seconds);
    print_notable(&now->notable);
    putchar('\n');
}

static bd_status scrape(const char *address, bd_scrape *out, bd_error *err)
{
    BD_AUTO_BYTES page = {0};
    BD_TRY(bd_client_fetch(address, "/metrics", 10 * BD_NS_PER_S, &page, err));
    return bd_scrape_read(&page, out, err);
}

static bd_status watch(const char *address, uint64_t interval_ns, uint64_t count, bd_error *err)
{
    __attribute__((cleanup(bd_scrape_release))) bd_scrape before = {0}, now = {0};
    BD_TRY(scrape(address, &now, err));
    for (uint64_t shown = 0; shown < count && fflush(stdout) == 0; shown++) {
        uint64_t started_ns = bd_now_ns();
        bd_scrape_release(&before);
        before = now;
        now = (bd_scrape){0};
        struct timespec interval = bd_timespec(interval_ns);
        nanosleep(&interval, NULL);
        BD_TRY(scrape(address, &now, err));
        print_frame(address, &now, &before, (double)(bd_now_ns() - started_ns) / (double)BD_NS_PER_S);
    }
    return BD_OK;
}

int bd_cli_top(int argc, char **argv)
{
    const char *address = "127.0.0.1:8000";
    uint64_t interval_ns = BD_NS_PER_S, count = UINT64_MAX;
    const bd_flag flags[] = {{{.name = "address"}, .text = &address},
                             {BD_TIME_FLAG("interval", 1), &interval_ns},
                             {BD_COUNT_FLAG("count", 0), &count},
                             {{0}}};
    int code = bd_cli_read_flags(argc, argv, flags, help);
    if (code != BD_GO_ON)
        return code;
    if (optind < argc)
        return bd_cli_misuse(argv[0], "unexpected argument \"%s\"", argv[optind]);
    bd_error err;
    return bd_cli_exit(watch(address, interval_ns, count, &err), &err);
}
