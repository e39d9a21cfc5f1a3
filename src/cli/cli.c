#include "cli/cli.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "fetch/pull.h"
#include "server/codec/rest.h"
#include "serving/loader/kinds.h"

enum {
    LARGEST_FILE = 1 << 30,
    READ_SIZE = 64 << 10,
    MOST_FLAGS = 31, /* so that no index is one of getopt's characters */
};

int bd_cli_misuse(const char *command, const char *format, ...)
{
    char message[BD_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    bd_log(BD_LOG_ERROR, "%s", message);
    fprintf(stderr, "Try 'batchd %s%s--help'.\n", command ? command : "", command ? " " : "");
    return BD_EXIT_USAGE;
}

int bd_cli_other_option(char **argv, int option, const char *help)
{
    if (option == 'h') {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    const char *given = argv[optind - 1];
    if (option == ':')
        return bd_cli_misuse(argv[0], "%s needs a value", given);
    if (optopt && strncmp(given, "--", 2) != 0)
        return bd_cli_misuse(argv[0], "unknown option -%c", optopt);
    return bd_cli_misuse(argv[0], "unknown option %s", given);
}

int bd_cli_read_flags(int argc, char **argv, const bd_flag *flags, const char *help)
{
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < MOST_FLAGS && flags[i].info.name; i++)
        options[i + 1] =
            (struct option){flags[i].info.name, flags[i].is_on ? no_argument : required_argument, NULL, i};
    bd_error err;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option >= MOST_FLAGS)
            return bd_cli_other_option(argv, option, help);
        const bd_flag *flag = &flags[option];
        if (flag->is_on)
            *flag->is_on = true;
        else if (flag->text)
            flag->text[flag->count ? (*flag->count)++ : 0] = optarg;
        else if (bd_value_parse(&flag->info, optarg, flag->number, &err) != BD_OK)
            return bd_cli_misuse(argv[0], "--%s: %s", flag->info.name, err.message);
    }
    return BD_GO_ON;
}

int bd_cli_exit(bd_status status, const bd_error *err)
{
    if (status == BD_OK)
        return EXIT_SUCCESS;
    bd_log(BD_LOG_ERROR, "%s", err->message);
    return BD_EXIT_FAILURE;
}

static bd_status fetch(const char *address, bd_error *err)
{
    bd_hf_copy copy;
    bd_error pulled = {0};
    BD_TRY(bd_hf_address_parse(address, &copy.address, err));
    bd_hf_copy_find(&copy);
    if (bd_hf_copy_needs_pull(&copy) && (pulled.status = bd_hf_complete(&copy, NULL, &pulled)) == BD_OK)
        bd_hf_copy_find(&copy);
    return bd_hf_copy_accept(&copy, &pulled, err);
}

bd_status bd_cli_load_any(const char *path, nd_precision precision, bd_version **out, bd_error *err)
{
    if (bd_hf_is_address(path))
        BD_TRY(fetch(path, err));
    BD_AUTO_CATALOG catalog = {0};
    BD_TRY(bd_catalog_add(&catalog, path, NULL, err));
    if (catalog.count != 1)
        return bd_fail(err, BD_INVALID, "%s: expected one model, but it holds %zu", path, catalog.count);
    BD_AUTO_MANIFEST manifest = {0};
    BD_TRY(bd_manifest_read(&manifest, catalog.sources, NULL, err));
    /* Any other precision is loaded beside the default, which has given the warnings. */
    bd_load_options options = {&manifest, manifest.versions.items, .precision = precision,
                               .warns = precision == ND_PRECISION_FP32};
    return bd_version_load(&options, out, err);
}

bd_status bd_cli_load(const char *path, nd_precision precision, bd_version **out, bd_error *err)
{
    BD_AUTO(bd_version) version = NULL;
    BD_TRY(bd_cli_load_any(path, precision, &version, err));
    if (!bd_version_model(version))
        return bd_fail(err, BD_UNSUPPORTED,
                       "%s: this command takes only a plain model; serve it, and send requests", path);
    *out = BD_TAKE(version);
    return BD_OK;
}

static bd_status read_all(FILE *file, bd_bytes *out, bd_error *err)
{
    while (!feof(file)) {
        char *room = bd_bytes_room(out, READ_SIZE);
        if (!room)
            return bd_no_memory(err);
        out->size += fread(room, 1, READ_SIZE, file);
        if (ferror(file))
            return bd_fail(err, BD_INVALID, "%s", strerror(errno));
        if (out->size > LARGEST_FILE)
            return bd_fail(err, BD_TOO_LARGE, "the file may have %d bytes", LARGEST_FILE);
    }
    return BD_OK;
}

bd_status bd_cli_read_file(const char *path, bd_bytes *out, bd_error *err)
{
    if (strcmp(path, "-") == 0)
        return read_all(stdin, out, err);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bd_fail(err, BD_NOT_FOUND, "%s", strerror(errno));
    bd_status status = read_all(file, out, err);
    fclose(file);
    return status;
}

bd_status bd_cli_name_file(const char *path, bd_error *err)
{
    return bd_error_prefix(err, "%s", strcmp(path, "-") == 0 ? "standard input" : path);
}

bd_status bd_cli_read_request(const char *path, const bd_served_model *served, bd_infer *infer, bd_error *err)
{
    BD_AUTO_BYTES body = {0};
    BD_TRY(bd_infer_init(infer, &served->contract.signature, NULL, err));
    if (bd_cli_read_file(path, &body, err) != BD_OK ||
        bd_rest_read_request(infer, &body, BD_ALL_JSON, err) != BD_OK)
        return bd_cli_name_file(path, err);
    return BD_OK;
}

/* Nobody wants the answers, so the batch is never torn. */
bd_status bd_cli_run_copies(const bd_served_model *served, const bd_infer *infer, size_t copies,
                            bd_error *err)
{
    BD_AUTO_FREE bd_request *requests = calloc(copies, sizeof *requests);
    if (!requests)
        return bd_no_memory(err);
    bd_batch batch = {.runner = &served->runner};
    for (size_t i = 0; i < copies; i++) {
        BD_TRY(bd_request_prepare(&requests[i], served->model, infer, err));
        bd_batch_add(&batch, &requests[i]);
    }
    if (bd_batch_stack(&batch) == BD_OK)
        bd_batch_run(&batch);
    bd_batch_notify(&batch);
    *err = requests[0].error;
    return err->status;
}
