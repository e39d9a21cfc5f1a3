#include "server/net/tls_context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/log.h"
#include "base/util.h"

BD_DEFINE_AUTO(SSL_CTX)

const char *bd_tls_reason(void)
{
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "out of memory";
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    ERR_clear_error();
    BD_AUTO(SSL_CTX) context = SSL_CTX_new(method);
    /* The system's own floor stays if it is higher. The ciphers are those that HTTP/2 allows in TLS 1.2. */
    if (!context ||
        (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION &&
         !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) ||
        !SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20"))
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF); /* entries resume, and cost us no memory */
    return BD_TAKE(context);
}

/* HTTP/2 is only for gRPC here, and gRPC's clients offer nothing else, so whoever knows HTTP/1 gets that. */
static int choose_protocol(BD_UNUSED SSL *ssl, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, BD_UNUSED void *context)
{
    static const unsigned char ours[] = "\x08http/1.1\x02h2\x08http/1.0";
    int result =
        SSL_select_next_proto((unsigned char **)chosen, size, ours, sizeof ours - 1, offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Without this OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the type is OpenSSL's */
static int refuse_passphrase(BD_UNUSED char *out, BD_UNUSED int size, BD_UNUSED int is_writing,
                             void *was_asked)
{
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static bd_status explain(const char *path, const char *content, bd_error *err)
{
    if (ERR_SYSTEM_ERROR(ERR_peek_error()))
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", path, bd_tls_reason());
    return bd_fail(err, BD_INVALID, "%s: expected a usable %s in PEM format: %s", path, content,
                   bd_tls_reason());
}

bd_status bd_tls_use_key(SSL_CTX *context, const char *path, bd_error *err)
{
    bool is_encrypted = false;
    BIO *file = BIO_new_file(path, "re");
    EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, refuse_passphrase, &is_encrypted) : NULL;
    BIO_free(file);
    if (is_encrypted)
        return bd_fail(err, BD_INVALID, "%s is encrypted; write it without a passphrase, with openssl pkey",
                       path);
    if (!key)
        return explain(path, "private key", err);
    bool is_used = X509_check_private_key(SSL_CTX_get0_certificate(context), key) &&
                   SSL_CTX_use_PrivateKey(context, key);
    EVP_PKEY_free(key);
    if (!is_used)
        return bd_fail(err, BD_INVALID, "%s is not the key of the first certificate in tls_certificate",
                       path);
    return BD_OK;
}

/* Not an error: the clock may be what is wrong, and a restart should not make matters worse. */
static void warn_of_dates(const X509 *certificate, const char *path)
{
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        bd_log(BD_LOG_WARNING, "tls_certificate: %s has expired", path);
    else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        bd_log(BD_LOG_WARNING, "tls_certificate: %s is not valid yet", path);
}

bd_status bd_tls_server_context(const char *certificate, SSL_CTX **out, bd_error *err)
{
    BD_AUTO(SSL_CTX) context = new_context(TLS_server_method());
    if (!context)
        return bd_fail(err, BD_INTERNAL, "cannot set up TLS: %s", bd_tls_reason());
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
    if (!SSL_CTX_use_certificate_chain_file(context, certificate))
        return explain(certificate, "certificate", err);
    warn_of_dates(SSL_CTX_get0_certificate(context), certificate);
    *out = BD_TAKE(context);
    return BD_OK;
}

bd_status bd_tls_client_context(SSL_CTX **out, bd_error *err)
{
    BD_AUTO(SSL_CTX) context = new_context(TLS_client_method());
    if (!context || !SSL_CTX_set_default_verify_paths(context))
        return bd_fail(err, BD_INTERNAL, "cannot set up TLS: %s", bd_tls_reason());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    *out = BD_TAKE(context);
    return BD_OK;
}
