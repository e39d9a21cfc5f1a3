
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "cli/bench/traffic.h"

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

static double throughput(const bd_traffic_stats *stats)
{
    return stats->seconds > 0 ? (double)stats->answered.count / stats->seconds : 0;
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

void bd_report_table(const bd_traffic_stats *stats, double batch_size)
{
    printf("Requests         %" PRIu64 " in %.2f s\n", stats->sent, stats->seconds);
    for (int status = 0; status < BD_HTTP_STATUSES; status++)
        if (stats->statuses[status])
            printf("  status %03d     %" PRIu64 "\n", status, stats->statuses[status]);
    if (stats->errors)
        printf("  no reply       %" PRIu64 "\n", stats->errors);
    if (stats->unsent)
        printf("Not sent         %" PRIu64 ", as every connection was busy\n", stats->unsent);
    printf("Throughput       %.1f answers/s\n", throughput(stats));
    if (!isnan(batch_size))
        printf("Mean batch size  %.1f rows\n", batch_size);
    if (stats->answered.count + stats->refused.count == 0)
        return;
    printf("Latency in ms   ");
    for (size_t i = 0; i < BD_COUNT(columns); i++)
        printf(" %10s", columns[i].name);
    putchar('\n');
    print_latency_row("answered", &stats->answered);
    print_latency_row("refused", &stats->refused);
}

static void print_latency_member(const char *key, const bd_latencies *latencies)
{
    printf(",\"%s\":%s", key, latencies->count ? "" : "null");
    for (size_t i = 0; latencies->count && i < BD_COUNT(columns); i++)
        printf("%c\"%s\":%.4f%s", i ? ',' : '{', columns[i].name, column_ms(latencies, i),
               i + 1 == BD_COUNT(columns) ? "}" : "");
}

void bd_report_json(const bd_traffic_stats *stats, double batch_size)
{
    printf("{\"requests\":%" PRIu64 ",\"ok\":%" PRIu64 ",\"errors\":%" PRIu64 ",\"unsent\":%" PRIu64
           ",\"seconds\":%.6f,\"throughput\":%.3f,\"statuses\":{",
           stats->sent, stats->answered.count, stats->errors, stats->unsent, stats->seconds,
           throughput(stats));
    for (int status = 0, printed = 0; status < BD_HTTP_STATUSES; status++)
        if (stats->statuses[status])
            printf("%s\"%d\":%" PRIu64, printed++ ? "," : "", status, stats->statuses[status]);
    putchar('}');
    print_latency_member("latency_ms", &stats->answered);
    print_latency_member("refusal_latency_ms", &stats->refused);
    if (isnan(batch_size))
        puts(",\"mean_batch_size\":null}");
    else
        printf(",\"mean_batch_size\":%.3f}\n", batch_size);
}
