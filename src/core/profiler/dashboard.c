/* A profile as text. Figures come first on a line, so that long names push
 * nothing aside. */
#include <inttypes.h>

#include "base/text.h"
#include "base/util.h"
#include "core/profiler/snapshot.h"

enum {
    BAR_WIDTH = 20
};

typedef struct figure {
    char text[32];
} figure;

static figure duration(uint64_t ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)ns;
    size_t unit = 0;
    for (; value >= 1000 && unit + 1 < BD_COUNT(units); unit++)
        value /= 1000;
    figure result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, value, units[unit]);
    return result;
}

/* A table while it is printed. */
typedef struct section {
    FILE *file;
    uint64_t total_ns, highest_ns;
} section;

static void print_label(const section *s, const char *before, const char *label)
{
    char shown[BD_MESSAGE_SIZE];
    if (label[0])
        fprintf(s->file, "%s%s", before, bd_printable(label, shown, sizeof shown));
}

static void print_time(const section *s, const nd_tally *row)
{
    double ns = (double)row->ns;
    int bar = s->highest_ns ? (int)(BAR_WIDTH * ns / (double)s->highest_ns + 0.5) : 0;
    fprintf(s->file, "%10s %5.1f%% %-*.*s %9" PRIu64, duration(row->ns).text,
            s->total_ns ? 100 * ns / (double)s->total_ns : 0, BAR_WIDTH, bar, "####################",
            row->calls);
}

static void print_timed(const section *s, const nd_tally *row)
{
    print_time(s, row);
    print_label(s, "  ", row->labels[0]);
    print_label(s, " / ", row->labels[1]);
}

/* Until two requests have met in a batch, there is no telling. */
static const char *stacking_of(const nd_tally *site)
{
    if (site->members <= site->runs)
        return "-";
    return site->calls <= site->runs ? "yes" : site->calls < site->members ? "partly" : "no";
}

static void print_site(const section *s, const nd_tally *row)
{
    print_time(s, row);
    if (row->flops && row->ns)
        fprintf(s->file, " %8.1f", (double)row->flops / (double)row->ns);
    else
        fprintf(s->file, " %8s", "");
    fprintf(s->file, "  %-7s", stacking_of(row));
    print_label(s, "  ", row->labels[2]);
    print_label(s, "  ", row->labels[0]);
    print_label(s, ": ", row->labels[1]);
}

static void print_pair(const section *s, const nd_tally *row)
{
    fprintf(s->file, "%10" PRIu64 " %9" PRIu64, row->calls, row->in_place);
    print_label(s, "  ", row->labels[0]);
    print_label(s, " -> ", row->labels[1]);
    if (row->in_place)
        fputs("  (could fuse)", s->file);
}

static void print_slow(const section *s, const nd_tally *row)
{
    fprintf(s->file, "%10s %9" PRIu64, duration(row->longest_ns).text, row->slow_calls);
    print_label(s, "  ", row->labels[0]);
    print_label(s, " / ", row->labels[1]);
}

static void print_penalty(const section *s, const nd_tally *row)
{
    fprintf(s->file, "%10s %9" PRIu64, duration(row->ns).text, row->calls);
    print_label(s, "  ", row->labels[0]);
    print_label(s, " in ", row->labels[3]);
    print_label(s, "  ", row->labels[1]);
    print_label(s, ": ", row->labels[2]);
}

#define TIME_COLUMNS "      time  share                          calls"

static const struct layout {
    const char *title, *columns;
    void (*print_row)(const section *s, const nd_tally *row);
    nd_table table;
} layouts[] = {
    {"Time by node", TIME_COLUMNS "  GFLOP/s  stacked  operator, model: node", print_site, ND_BY_SITE},
    {"Time by op", TIME_COLUMNS "  family / op", print_timed, ND_BY_OP},
    {"Time by family", TIME_COLUMNS "  family", print_timed, ND_BY_FAMILY},
    {"Ops slower than 100 us", "   longest     calls  family / op", print_slow, ND_BY_OP},
    {"Consecutive ops", "     count  in place  pair", print_pair, ND_BY_PAIR},
    {"Penalties", "      time     calls  cause in op, model: node", print_penalty, ND_BY_PENALTY},
    {"General products", TIME_COLUMNS "  orders of A x B x result", print_timed, ND_BY_ORDER},
};

static void print_section(const struct layout *layout, const struct nd_tallies *tallies, size_t most_rows,
                          FILE *file)
{
    section s = {file};
    for (size_t i = 0; i < tallies->count; i++) {
        s.total_ns += tallies->rows[i].ns;
        s.highest_ns = BD_MAX(s.highest_ns, tallies->rows[i].ns);
    }
    size_t listed = 0;
    fprintf(file, "\n%s", layout->title);
    for (size_t i = 0; i < tallies->count; i++) {
        if ((layout->print_row == print_slow && !tallies->rows[i].slow_calls) || listed++ >= most_rows)
            continue;
        if (listed == 1)
            fprintf(file, "\n%s", layout->columns);
        fputc('\n', file);
        layout->print_row(&s, &tallies->rows[i]);
    }
    if (listed > most_rows)
        fprintf(file, "\n  and %zu more", listed - most_rows);
    fputs(listed ? "\n" : ": none\n", file);
}

void nd_profile_print(const nd_profile *profile, size_t most_rows, FILE *file)
{
    const nd_allocator_stats *memory = &profile->allocator;
    fprintf(file, "Profiler: %s, %" PRIu64 " invocations\n", nd_profiler_mode_names[profile->mode],
            profile->invocations);
    fprintf(file,
            "Allocator: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " bytes live in %" PRIu64
            " blocks, %" PRIu64 " cached\n",
            memory->hits, memory->misses, memory->live_bytes, memory->live_blocks, memory->cached_bytes);
    for (const struct layout *layout = layouts; layout < layouts + BD_COUNT(layouts); layout++)
        print_section(layout, &profile->tables[layout->table], most_rows, file);
}
