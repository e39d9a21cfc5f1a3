/* src/base/program.h: the running program's file, even if it was started as `ld.so OPTION... PROGRAM`. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Its absolute path, without links. False if that cannot be found. */
bool bd_program_path(char path[PATH_MAX]);

/* Starts the program afresh, as it was started, but with `assignment` (NAME=VALUE) in place of whatever
 * `environment` says of NAME. Returns if it says just that already, or on failure. May be called before main.
 */
void bd_program_restart_with(char **argv, char **environment, const char *assignment);
