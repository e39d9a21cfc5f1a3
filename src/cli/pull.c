#include "fetch/pull.h"

#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "fetch/environment.h"

static const char help[] =
    "Usage: batchd pull [hf://ORG/NAME[@REVISION]]... [-c FILE]\n\n"
    "Downloads models from the Hugging Face hub into its cache, or brings them up to date, and prints\n"
    "the folder of each. They then start with no network. A pull that was interrupted resumes.\n\n"
    "Options:\n"
    "  -c, --config FILE  also pull the models that this config file names\n"
    "  -h, --help         show this help\n\n"
    "Environment:\n"
    "  HF_TOKEN        the token for private and gated models\n"
    "  HF_ENDPOINT     a mirror of the hub\n"
    "  HF_HUB_CACHE    where models are kept (default $HF_HOME/hub, or ~/.cache/huggingface/hub)\n"
    "  HF_HUB_OFFLINE  if 1, only checks that the cache has them\n\n"
    "Example:\n"
    "  batchd pull hf://sentence-transformers/all-MiniLM-L6-v2\n";

static bd_status pull(const char *address, bd_error *err)
{
    bd_hf_copy copy;
    BD_TRY(bd_hf_address_parse(address, &copy.address, err));
    if (!bd_hf_is_offline())
        BD_TRY(bd_hf_pull(&copy.address, &(bd_fetch_options){0}, err));
    bd_hf_copy_find(&copy);
    BD_TRY(bd_hf_copy_accept(&copy, NULL, err));
    puts(copy.folder);
    (void)fflush(stdout); /* main reports a failure */
    return BD_OK;
}

/* One that fails does not keep the others from being pulled. */
static int pull_each(char *const *models, size_t count)
{
    int code = EXIT_SUCCESS;
    bd_error err;
    for (size_t i = 0; i < count; i++)
        if (bd_hf_is_address(models[i]) && pull(models[i], &err) != BD_OK)
            code = bd_cli_exit(err.status, &err);
    return code;
}

static int pull_listed(const bd_setting *setting)
{
    return pull_each(setting->texts.items, setting->texts.count);
}

int bd_cli_pull(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"help", no_argument, NULL, 'h'}, {0}};
    const char *file = NULL;
    for (int option; (option = getopt_long(argc, argv, ":c:h", options, NULL)) != -1; file = optarg) {
        if (option != 'c')
            return bd_cli_other_option(argv, option, help);
        if (file)
            return bd_cli_misuse(argv[0], "-c is given twice, but there can be only one config file");
    }
    if (optind == argc && !file)
        return bd_cli_misuse(argv[0], "expected hf://ORG/NAME, or -c FILE");
    bd_error err;
    for (int i = optind; i < argc; i++)
        if (bd_hf_address_parse(argv[i], &(bd_hf_address){0}, &err) != BD_OK)
            return bd_cli_misuse(argv[0], "%s", err.message);
    BD_AUTO(bd_config) config = NULL;
    if (bd_config_new(&config, &err) != BD_OK || (file && bd_config_read(config, file, &err) != BD_OK))
        return bd_cli_exit(err.status, &err);

    int code = pull_each(argv + optind, (size_t)(argc - optind));
    code |= pull_listed(&config->settings[BD_KEY_MODELS]);
    for (size_t i = 0; i < config->model_count; i++)
        code |= pull_listed(&config->models[i].settings[BD_KEY_PATH]);
    return code;
}
