/* src/cli/cli.h: what the subcommands share. */
#pragma once

#include "config/keys.h"
#include "serving/served_model/served_model.h"

enum {
    BD_GO_ON = -1, /* not an exit code */
    BD_EXIT_FAILURE = 1,
    BD_EXIT_USAGE = 2,
};

/* argv[0] is the subcommand's name. Each returns the exit code. */
int bd_cli_serve(int argc, char **argv);
int bd_cli_check(int argc, char **argv);
int bd_cli_pull(int argc, char **argv);
int bd_cli_run(int argc, char **argv);
int bd_cli_inspect(int argc, char **argv);
int bd_cli_bench(int argc, char **argv);
int bd_cli_top(int argc, char **argv);
int bd_cli_profile(int argc, char **argv);

/* Sets up OpenBLAS and malloc, before any thread starts. It may start the program afresh. */
void bd_cli_set_up_libraries(char **argv);

/* Says what is wrong and where the help is. Returns BD_EXIT_USAGE. `command` may be NULL. */
int bd_cli_misuse(const char *command, const char *format, ...) BD_PRINTF(2, 3);

/* Ends a command at the 'h', '?' or ':' of a getopt_long whose short options begin with ":h": prints the
 * help, or says what is wrong. Returns the exit code. */
int bd_cli_other_option(char **argv, int option, const char *help);

/* A long option, whose value goes to one of three places. A list of them ends with no name. */
typedef struct bd_flag {
    bd_key_info info; /* its name. A number is read as the config file's are */
    uint64_t *number;
    const char **text;
    bool *is_on;
    size_t *count; /* if `text` is an array, with room for every argument */
} bd_flag;

#define BD_COUNT_FLAG(flag, limit)                                                                           \
    ((bd_key_info){.name = (flag), .kind = BD_VALUE_COUNT, .least = 1, .most = (limit)})
#define BD_TIME_FLAG(flag, min) ((bd_key_info){.name = (flag), .kind = BD_VALUE_DURATION, .least = (min)})

/* Reads the flags and --help, and leaves optind at the operands. Returns an exit code, or BD_GO_ON. */
int bd_cli_read_flags(int argc, char **argv, const bd_flag *flags, const char *help);

/* Reports the error if there is one, and returns the exit code. */
int bd_cli_exit(bd_status status, const bd_error *err);

/* Loads the one model that MODEL names, after downloading it if need be. On BD_OK the caller owns *out, and
 * bd_version_model finds it there.
 */
BD_MUST_USE bd_status bd_cli_load(const char *path, nd_precision precision, bd_version **out, bd_error *err);

/* The same for a model of any kind. An ensemble comes without its members. */
BD_MUST_USE bd_status bd_cli_load_any(const char *path, nd_precision precision, bd_version **out,
                                      bd_error *err);

/* Appends a file, or standard input for "-". The second puts its name before an error, and returns the
 * status. */
BD_MUST_USE bd_status bd_cli_read_file(const char *path, bd_bytes *out, bd_error *err);
bd_status bd_cli_name_file(const char *path, bd_error *err);

/* Reads a JSON infer request from such a file. The caller releases *infer whatever happens. */
BD_MUST_USE bd_status bd_cli_read_request(const char *path, const bd_served_model *served, bd_infer *infer,
                                          bd_error *err);

/* Runs copies of an admitted request as one batch, and drops the answers. */
BD_MUST_USE bd_status bd_cli_run_copies(const bd_served_model *served, const bd_infer *infer, size_t copies,
                                        bd_error *err);

/* `count` batches of a request, without a server. */
typedef struct bd_offline_run {
    const char *model, *request; /* the request may be NULL, to make one up */
    uint64_t batch, count;
} bd_offline_run;

/* Prints a table. */
BD_MUST_USE bd_status bd_cli_compare_precisions(const bd_offline_run *run, bd_error *err);
