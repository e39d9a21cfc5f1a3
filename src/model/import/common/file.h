/* src/model/import/common/file.h: a file that a model is read from. It is read, never mapped, so that
 * overwriting it cannot change or crash a loaded model. Messages do not name the file. */
#pragma once

#include <sys/stat.h>

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"

enum {
    BD_FILE_HEAD_SIZE = 32
};

typedef struct bd_model_file {
    int fd;                       /* -1 for none */
    struct stat info;             /* when it was opened */
    char head[BD_FILE_HEAD_SIZE]; /* its first bytes, and then zeros */
} bd_model_file;

/* `start` is how a file begins. */
BD_MUST_USE bd_status bd_refuse_lfs_pointer(nd_string start, bd_error *err);

/* Refuses all but a regular file, and a git-lfs pointer too. Close *file whatever happens. */
BD_MUST_USE bd_status bd_model_file_open(const char *path, bd_model_file *file, bd_error *err);

void bd_model_file_close(bd_model_file *file);
#define BD_AUTO_MODEL_FILE __attribute__((cleanup(bd_model_file_close))) bd_model_file

/* A small file, whole. On BD_OK the caller frees *text. */
BD_MUST_USE bd_status bd_read_whole_file(const char *path, size_t limit, char **text, size_t *size,
                                         bd_error *err);

BD_MUST_USE bd_status bd_read_exactly(int fd, uint64_t offset, void *out, size_t size, bd_error *err);

/* BD_UNAVAILABLE if the file has been written to since `before`. */
BD_MUST_USE bd_status bd_check_unchanged(int fd, const struct stat *before, bd_error *err);

/* Fills *err from errno. */
bd_status bd_fail_with_errno(bd_error *err);
