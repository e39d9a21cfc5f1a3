#include "server/net/access.h"

#include "base/log.h"
#include "config/keys.h"
#include "server/net/access_log.h"

static bd_status blame(const bd_config *config, bd_key key, bd_error *err)
{
    if (config->settings[key].texts.lines[0] == BD_FROM_FLAG)
        return bd_error_prefix(err, "%s", bd_keys[key].name);
    return bd_config_blame(config, config->settings, key, 0, err);
}

bd_status bd_access_new(const bd_config *config, bd_access **out, bd_error *err)
{
    const char *keys = bd_config_text(config, BD_KEY_API_KEY_FILE),
               *certificate = bd_config_text(config, BD_KEY_TLS_CERTIFICATE),
               *key = bd_config_text(config, BD_KEY_TLS_KEY);
    BD_AUTO(bd_access) access = calloc(1, sizeof *access);
    if (!access)
        return bd_no_memory(err);
    access->log_format = bd_config_number(config, BD_KEY_ACCESS_LOG);
    if (access->log_format != BD_ACCESS_LOG_NONE)
        BD_TRY(bd_access_log_start(err));
    if (keys && bd_api_keys_read(keys, &access->keys, err) != BD_OK)
        return blame(config, BD_KEY_API_KEY_FILE, err);
    if (!certificate != !key) {
        bd_error_set(err, BD_INVALID, "TLS needs %s too", key ? "tls_certificate" : "tls_key");
        return blame(config, key ? BD_KEY_TLS_KEY : BD_KEY_TLS_CERTIFICATE, err);
    }
    if (certificate && bd_tls_server_context(certificate, &access->tls, err) != BD_OK)
        return blame(config, BD_KEY_TLS_CERTIFICATE, err);
    if (key && bd_tls_use_key(access->tls, key, err) != BD_OK)
        return blame(config, BD_KEY_TLS_KEY, err);
    *out = BD_TAKE(access);
    return BD_OK;
}

void bd_access_free(bd_access *access)
{
    if (!access)
        return;
    bd_api_keys_free(access->keys);
    bd_tls_context_free(access->tls);
    free(access);
}

static bool is_local(int listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    if (getsockname(listener, &address.any, &(socklen_t){sizeof address}) != 0)
        return false;
    if (address.any.sa_family == AF_INET)
        return ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *host = &address.v6.sin6_addr;
    return address.any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

void bd_access_warn_of_exposure(const bd_access *access, int listener, const char *name)
{
    if (is_local(listener))
        return;
    if (!access->keys)
        bd_log(BD_LOG_WARNING,
               "anyone who can reach %s can use the models; set api_key_file to ask for a key", name);
    else if (!access->tls)
        bd_log(BD_LOG_WARNING, "keys reach %s in plain text; set tls_certificate and tls_key", name);
}
