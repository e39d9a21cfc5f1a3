#include "server/net/access.h"

#include <openssl/ssl.h>

#include "config/keys.h"
#include "server/net/access_log.h"

static bd_status locate(const bd_config *config, bd_key key, bd_error *err)
{
    if (config->settings[key].texts.lines[0] == BD_FROM_FLAG)
        return bd_error_prefix(err, "%s", bd_keys[key].name);
    return bd_config_locate(config, config->settings, key, 0, err);
}

bd_status bd_access_new(const bd_config *config, bd_access **out, bd_error *err)
{
    const char *keys = bd_config_text(config, BD_KEY_API_KEY_FILE),
               *certificate = bd_config_text(config, BD_KEY_TLS_CERTIFICATE),
               *key = bd_config_text(config, BD_KEY_TLS_KEY);
    BD_AUTO(bd_access) access = calloc(1, sizeof *access);
    if (!access)
        return bd_no_memory(err);
    access->references = 1;
    access->log_format = bd_config_number(config, BD_KEY_ACCESS_LOG);
    if (access->log_format != BD_ACCESS_LOG_NONE)
        BD_TRY(bd_access_log_start(err));
    if (keys && bd_api_keys_read(keys, &access->keys, err) != BD_OK)
        return locate(config, BD_KEY_API_KEY_FILE, err);
    if (!certificate != !key) {
        bd_error_set(err, BD_INVALID, "TLS needs %s too", key ? "tls_certificate" : "tls_key");
        return locate(config, key ? BD_KEY_TLS_KEY : BD_KEY_TLS_CERTIFICATE, err);
    }
    if (certificate && bd_tls_server_context(certificate, &access->tls, err) != BD_OK)
        return locate(config, BD_KEY_TLS_CERTIFICATE, err);
    if (key && bd_tls_use_key(access->tls, key, err) != BD_OK)
        return locate(config, BD_KEY_TLS_KEY, err);
    *out = BD_TAKE(access);
    return BD_OK;
}

bd_access *bd_access_ref(const bd_access *access)
{
    bd_access *counted = (bd_access *)access;
    if (counted)
        counted->references++;
    return counted;
}

void bd_access_unref(bd_access *access)
{
    if (!access || --access->references > 0)
        return;
    bd_api_keys_free(access->keys);
    SSL_CTX_free(access->tls);
    free(access);
}
