/* src/cli/cli.h: what the subcommands share. */
#pragma once

#include "serving/format/bytes.h"
#include "serving/model/served_model.h"

enum {
    BD_EXIT_FAILURE = 1,
    BD_EXIT_USAGE = 2,
};

/* argv[0] is the subcommand's name. Each returns the exit code. */
int bd_cli_serve(int argc, char **argv);
int bd_cli_check(int argc, char **argv);
int bd_cli_run(int argc, char **argv);
int bd_cli_inspect(int argc, char **argv);
int bd_cli_bench(int argc, char **argv);
int bd_cli_top(int argc, char **argv);
int bd_cli_profile(int argc, char **argv);

/* Says what is wrong and where the help is. Returns BD_EXIT_USAGE. `command` may be NULL. */
int bd_cli_misuse(const char *command, const char *format, ...) BD_PRINTF(2, 3);

/* The same, for the '?' or ':' of a getopt_long whose short options begin with ':'. */
int bd_cli_bad_option(char **argv, int option);

/* Reports the error if there is one, and returns the exit code. */
int bd_cli_exit(bd_status status, const bd_error *err);

/* Loads the one model that MODEL names. On BD_OK the caller owns *out, and bd_version_model finds it there.
 */
BD_MUST_USE bd_status bd_cli_load(const char *path, bd_version **out, bd_error *err);

/* Appends a file, or standard input for "-". The caller puts the path before any message. */
BD_MUST_USE bd_status bd_cli_read_file(const char *path, bd_bytes *out, bd_error *err);
