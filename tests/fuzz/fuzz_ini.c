/* batchd's own config, as a file and as --set flags. It is only read: nothing that it names is opened.
 * Aims at: src/config */
#include "config/keys.h"
#include "fuzz.h"

static void describe_settings(const bd_setting *settings, bd_bytes *out)
{
    for (const bd_setting *each = settings; each < settings + BD_KEY_COUNT; each++) {
        const bd_key_info *key = &bd_keys[each - settings];
        require(each->number == 0 ||
                    (each->number >= key->least && (!key->most || each->number <= key->most)),
                "%s", key->name);
        if (each->line == BD_FROM_DEFAULT)
            continue;
        bd_bytes_text(out, key->name);
        bd_bytes_unsigned(out, each->number);
        for (size_t i = 0; i < each->texts.count; i++)
            bd_bytes_text(out, each->texts.items[i]);
        bd_bytes_signed(out, each->line);
    }
}

/* Writes all that the file sets, or why it is refused. */
static void read_file(nd_string text, bd_bytes *out)
{
    BD_AUTO(bd_config) config = NULL;
    bd_error err;
    const char *path = fuzz_file(text);
    require_ok(bd_config_new(&config, &err), err);
    if (bd_config_read(config, path, &err) != BD_OK) {
        fuzz_check_refusal(&err);
        require(bd_has_prefix(bd_string(err.message), path) &&
                    strtol(err.message + strlen(path) + 1, NULL, 10) > 0,
                "%s", err.message);
        bd_bytes_text(out, err.message);
        return;
    }
    describe_settings(config->settings, out);
    for (size_t i = 0; i < config->model_count; i++) {
        bd_bytes_text(out, config->models[i].name);
        describe_settings(config->models[i].settings, out);
        require(bd_config_policy(config, config->models[i].name).queue_limit > 0, "%s",
                config->models[i].name);
    }
}

static void check_as_windows_saves_it(nd_string text)
{
    BD_AUTO_BYTES saved = {0};
    bd_bytes_text(&saved, fuzz_contains(text, "\xef\xbb\xbf") ? "" : "\xef\xbb\xbf");
    for (size_t i = 0; i < text.size; i++) {
        if (text.bytes[i] == '\n' && (i == 0 || text.bytes[i - 1] != '\r'))
            bd_bytes_text(&saved, "\r");
        bd_bytes_add(&saved, &text.bytes[i], 1);
    }
    BD_AUTO_BYTES plain = {0};
    BD_AUTO_BYTES windows = {0};
    read_file(text, &plain);
    read_file(fuzz_view(&saved), &windows);
    require(fuzz_equal(fuzz_view(&plain), fuzz_view(&windows)), "%.*s\n%.*s", SHOW(fuzz_view(&plain)),
            SHOW(fuzz_view(&windows)));
}

static void assign_each_line(nd_string text)
{
    BD_AUTO(bd_config) config = NULL;
    BD_AUTO_FREE char *copy = strndup(text.bytes, text.size);
    bd_error err;
    require_ok(bd_config_new(&config, &err), err);
    for (char *rest = copy; rest;) {
        if (bd_config_assign(config, strsep(&rest, "\n"), &err) != BD_OK) {
            fuzz_check_refusal(&err);
            return;
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string text = {(const char *)data, size};
    check_as_windows_saves_it(text);
    assign_each_line(text);
    return 0;
}
