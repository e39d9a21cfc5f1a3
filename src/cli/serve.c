/* `batchd serve` and `batchd check`, which take the same arguments. */
#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "server/server.h"

static void print_help(const char *command, const char *purpose)
{
    printf("Usage: batchd %s [MODEL]... [-c FILE] [--listen ADDR]... [--set SECTION.KEY=VALUE]...\n\n"
           "%s\n\n"
           "MODEL is an .onnx file, named after its stem; one model's folder; or a repository of\n"
           "NAME/VERSION/model.onnx, NAME/model.onnx and NAME.onnx entries. A config.pbtxt is honoured.\n"
           "hf://ORG/NAME[@REVISION] is a model of the Hugging Face hub, which is downloaded unless its\n"
           "cache has it; see 'batchd pull --help'. Such a model, or its folder, also takes text.\n\n"
           "Options, which override the file:\n"
           "  -c, --config FILE      read settings from an INI file\n"
           "      --listen ADDR      HOST:PORT or unix:PATH (default 127.0.0.1:8000 and 127.0.0.1:8001)\n"
           "      --set SECTION.KEY=VALUE\n"
           "                         set one key; model.NAME.KEY=VALUE sets it for one model\n"
           "  -h, --help             show this help\n\n"
           "Examples:\n"
           "  batchd %s model.onnx\n"
           "  batchd %s hf://sentence-transformers/all-MiniLM-L6-v2\n"
           "  batchd %s /var/lib/batchd/models --listen 0.0.0.0:8000 --set batching.timeout=200ms\n",
           command, purpose, command, command, command);
}

static int read_arguments(int argc, char **argv, const char *purpose, bd_config *config)
{
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"listen", required_argument, NULL, 'l'},
                                            {"set", required_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *file = NULL;
    bd_error err;
    for (int option; (option = getopt_long(argc, argv, ":c:h", options, NULL)) != -1;) {
        if (option == '?' || option == ':')
            return bd_cli_other_option(argv, option, NULL);
        if (option == 'h') {
            print_help(argv[0], purpose);
            return EXIT_SUCCESS;
        }
        if (option == 'c' && file)
            return bd_cli_misuse(argv[0], "-c is given twice, but there can be only one config file");
        if (option == 'c')
            file = optarg;
        if (option == 'l' && bd_config_set(config, BD_KEY_LISTEN, optarg, &err) != BD_OK)
            return bd_cli_misuse(argv[0], "--listen: %s", err.message);
        if (option == 's' && bd_config_assign(config, optarg, &err) != BD_OK) {
            bd_error_prefix(&err, "--set %s", optarg);
            return err.status == BD_INVALID ? bd_cli_misuse(argv[0], "%s", err.message)
                                            : bd_cli_exit(err.status, &err);
        }
    }
    for (int i = optind; i < argc; i++)
        if (bd_config_set(config, BD_KEY_MODELS, argv[i], &err) != BD_OK)
            return bd_cli_misuse(argv[0], "MODEL: %s", err.message);
    return !file || bd_config_read(config, file, &err) == BD_OK ? BD_GO_ON : bd_cli_exit(err.status, &err);
}

static int run_with_config(int argc, char **argv, const char *purpose,
                           bd_status (*command)(const bd_config *config, bd_error *err))
{
    BD_AUTO(bd_config) config = NULL;
    bd_error err;
    if (bd_config_new(&config, &err) != BD_OK)
        return bd_cli_exit(err.status, &err);
    int code = read_arguments(argc, argv, purpose, config);
    return code == BD_GO_ON ? bd_cli_exit(command(config, &err), &err) : code;
}

int bd_cli_serve(int argc, char **argv)
{
    return run_with_config(
        argc, argv,
        "Serves models in the foreground, and logs to standard error. SIGTERM or SIGINT stops it\n"
        "once the accepted requests are answered. SIGHUP reloads the settings and the models.",
        bd_server_run);
}

static bd_status check(const bd_config *config, bd_error *err)
{
    size_t count;
    BD_TRY(bd_server_check(config, &count, err));
    printf("ok: the settings are valid, and %zu model%s\n", count, count == 1 ? " loads" : "s load");
    return BD_OK;
}

int bd_cli_check(int argc, char **argv)
{
    return run_with_config(
        argc, argv,
        "Validates the settings and loads every model as 'batchd serve' would, without listening.\n"
        "Exits with 1 if anything fails, a model would be skipped, or a folder holds no model.",
        check);
}
