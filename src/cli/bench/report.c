#include "cli/bench/report.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/util.h"

/* A share of 0 stands for the mean. */
static const struct {
    const char *name;
    double share;
} columns[] = {{"mean", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}};

static double column_ms(const bd_latencies *latencies, size_t column)
{
    double share = columns[column].share;
    double ns = share > 0 ? (double)bd_latencies_percentile(latencies, share)
                          : latencies->total_ns / (double)latencies->count;
    return ns / (double)BD_NS_PER_MS;
}

static double throughput(const bd_tally *tally)
{
    return tally->seconds > 0 ? (double)tally->answered.count / tally->seconds : 0;
}

static void print_latency_row(const char *label, const bd_latencies *latencies)
{
    if (latencies->count == 0)
        return;
    printf("  %-14s", label);
    for (size_t i = 0; i < BD_COUNT(columns); i++)
        printf(" %10.3f", column_ms(latencies, i));
    putchar('\n');
}

void bd_report_table(const bd_tally *tally, double batch_size)
{
    printf("Requests         %" PRIu64 " in %.2f s\n", tally->sent, tally->seconds);
    for (int status = 0; status < BD_HTTP_STATUSES; status++)
        if (tally->statuses[status])
            printf("  status %03d     %" PRIu64 "\n", status, tally->statuses[status]);
    if (tally->errors)
        printf("  no reply       %" PRIu64 "\n", tally->errors);
    if (tally->unsent)
        printf("Not sent         %" PRIu64 ", as every connection was busy\n", tally->unsent);
    printf("Throughput       %.1f answers/s\n", throughput(tally));
    if (!isnan(batch_size))
        printf("Mean batch size  %.1f rows\n", batch_size);
    if (tally->answered.count + tally->refused.count == 0)
        return;
    printf("Latency in ms   ");
    for (size_t i = 0; i < BD_COUNT(columns); i++)
        printf(" %10s", columns[i].name);
    putchar('\n');
    print_latency_row("answered", &tally->answered);
    print_latency_row("refused", &tally->refused);
}

static void print_latency_member(const char *key, const bd_latencies *latencies)
{
    printf(",\"%s\":%s", key, latencies->count ? "" : "null");
    for (size_t i = 0; latencies->count && i < BD_COUNT(columns); i++)
        printf("%c\"%s\":%.4f%s", i ? ',' : '{', columns[i].name, column_ms(latencies, i),
               i + 1 == BD_COUNT(columns) ? "}" : "");
}

void bd_report_json(const bd_tally *tally, double batch_size)
{
    printf("{\"requests\":%" PRIu64 ",\"ok\":%" PRIu64 ",\"errors\":%" PRIu64 ",\"unsent\":%" PRIu64
           ",\"seconds\":%.6f,\"throughput\":%.3f,\"statuses\":{",
           tally->sent, tally->answered.count, tally->errors, tally->unsent, tally->seconds,
           throughput(tally));
    for (int status = 0, printed = 0; status < BD_HTTP_STATUSES; status++)
        if (tally->statuses[status])
            printf("%s\"%d\":%" PRIu64, printed++ ? "," : "", status, tally->statuses[status]);
    putchar('}');
    print_latency_member("latency_ms", &tally->answered);
    print_latency_member("refusal_latency_ms", &tally->refused);
    if (isnan(batch_size))
        puts(",\"mean_batch_size\":null}");
    else
        printf(",\"mean_batch_size\":%.3f}\n", batch_size);
}
