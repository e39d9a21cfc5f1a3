/* src/serving/catalog/files.h: looks into a model's folder. Safe from any thread. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "serving/format/bytes.h"

#define BD_MODEL_FILE "model.onnx"
#define BD_CONFIG_FILE "config.pbtxt"

enum {
    BD_NUMBER_SIZE = 20 /* of a version's number, with its zero */
};

typedef struct bd_version_file {
    char number[BD_NUMBER_SIZE];
    char *path;
    uint64_t stamp; /* changes with anything that the version is loaded from */
} bd_version_file;

/* All zeros is empty. */
typedef struct bd_version_files {
    bd_version_file *items; /* the highest first */
    size_t count;
    bool are_numbered; /* each lies in a folder named after its number */
} bd_version_files;

/* Joins `folder` and `name` in path[0..PATH_MAX). Returns errno, with ENOENT for whatever is simply not
 * there. `path` and `status` may be NULL. */
int bd_files_stat(const char *folder, const char *name, char *path, struct stat *status);

/* True too if it cannot be looked at, so that reading it says why. */
static inline bool bd_files_may_exist(const char *folder, const char *name)
{
    return bd_files_stat(folder, name, NULL, NULL) != ENOENT;
}

/* Lists each VERSION/FILENAME, or else FILENAME as version 1. Returns errno, with ENOENT for none. */
int bd_files_find_versions(const char *folder, const char *filename, bd_version_files *out);

/* The same for a model with no file: each VERSION, or else the folder itself as version 1. */
int bd_files_find_version_folders(const char *folder, bd_version_files *out);

/* The same for the usual names. A version's file is the first that it has of model.onnx, onnx/model.onnx,
 * model.safetensors, the index of its shards, and 0_Transformer/model.safetensors. */
int bd_files_find_model(const char *folder, bd_version_files *out);

/* Returns errno, with ENOENT if the folder holds no model. A config may name any file, or another backend. */
int bd_files_check_model(const char *folder);

/* Why that found none, and what to do, as a sentence about "it". */
const char *bd_files_describe_lack(const char *folder);

/* Whether it is one model's folder, as transformers or sentence-transformers saves one. */
bool bd_files_hold_checkpoint(const char *folder);

/* Returns errno. */
int bd_files_add_version(bd_version_files *files, const char *number, const char *path);

void bd_version_files_release(bd_version_files *files);

#define BD_AUTO_VERSION_FILES __attribute__((cleanup(bd_version_files_release))) bd_version_files

/* A number that changes when the file does, or a file in the folder. 0 if there is none. */
uint64_t bd_files_stamp(const char *folder, const char *name);
uint64_t bd_files_stamp_path(const char *path);
uint64_t bd_string_stamp(nd_string text);

/* Read a file whole into the empty `out`; the second leaves out a byte order mark. Errors name the file. */
BD_MUST_USE bd_status bd_files_read(const char *folder, const char *name, size_t limit, bd_bytes *out,
                                    bd_error *err);
BD_MUST_USE bd_status bd_files_read_text(const char *folder, const char *name, size_t limit, bd_bytes *out,
                                         bd_error *err);
