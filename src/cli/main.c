#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/cli.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"serve", bd_cli_serve, "serve models over HTTP, in the foreground"},
    {"check", bd_cli_check, "validate the config and load the models, then exit"},
    {"pull", bd_cli_pull, "download models from the Hugging Face hub, or update them"},
    {"run", bd_cli_run, "answer one request without a server"},
    {"inspect", bd_cli_inspect, "show a model's inputs, outputs and plan, and a request to try"},
    {"bench", bd_cli_bench, "load a server and report throughput and latency"},
    {"top", bd_cli_top, "watch a server's rates, queues and latencies"},
    {"profile", bd_cli_profile, "show where the time goes, in a running server or one model"},
};

static void print_help(FILE *out)
{
    fputs("Usage: batchd COMMAND [ARGUMENT]...\n\n"
          "Serves ONNX models and Hugging Face text models, and batches their requests.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < BD_COUNT(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nOptions:\n"
          "  -h, --help     show this help; 'batchd COMMAND --help' shows a command's\n"
          "      --version  show the version\n\n"
          "Exit status: 0 on success, 1 on failure, 2 on wrong usage.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return BD_EXIT_USAGE;
    }
    if (argc == 3 && strcmp(argv[1], "help") == 0 && strcmp(argv[2], "help") != 0)
        return dispatch(argc, (char *[]){argv[0], argv[2], "--help", NULL});
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("batchd " BD_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < BD_COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    return bd_cli_misuse(NULL, "unknown %s \"%s\"", argv[1][0] == '-' ? "option" : "command", argv[1]);
}

/* Or the next pipe or socket would take its number, and get the log. Using such a stream still fails. */
static void plug_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            (void)open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    plug_closed_streams();
    bd_cli_set_up_libraries(argv);
    int code = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    bd_log(BD_LOG_ERROR, "cannot write the output: %s", strerror(errno));
    return BD_EXIT_FAILURE;
}
