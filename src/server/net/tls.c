#include "server/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/lock.h"

enum {
    PIECE_SIZE = 7 * BD_TLS_RECORD_SIZE, /* so a large message is never held twice */
    MOST_OUTPUT = 1 << 20,               /* for a peer that provokes alerts and reads none */
};

struct bd_tls {
    SSL *ssl;
    nd_string input;          /* during bd_tls_decrypt */
    bd_bytes output, on_wire; /* what OpenSSL has written, and the piece that was last handed out */
    bd_bytes parts;           /* an array of uv_buf_t, from `next_part` on still to be encrypted */
    size_t next_part;
    const char *failure;
    bool is_established, has_ended;
};

/* OpenSSL's own memory BIOs would keep their largest size for as long as a connection idles. */
static BIO_METHOD *buffers;

static int give_input(BIO *bio, char *out, size_t room, size_t *size)
{
    nd_string *input = &((bd_tls *)BIO_get_data(bio))->input;
    BIO_clear_retry_flags(bio);
    *size = BD_MIN(room, input->size);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, input->bytes, *size);
    *input = (nd_string){input->bytes + *size, input->size - *size};
    return 1;
}

static int take_output(BIO *bio, const char *data, size_t size, size_t *taken)
{
    bd_bytes *output = &((bd_tls *)BIO_get_data(bio))->output;
    if (output->size + size > MOST_OUTPUT)
        output->has_failed = true;
    if (output->has_failed)
        return 0;
    bd_bytes_add(output, data, size);
    *taken = size;
    return !output->has_failed;
}

static long control(BD_UNUSED BIO *bio, int command, BD_UNUSED long number, BD_UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static bool define_buffers(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    BD_LOCK(&lock);
    if (buffers)
        return true;
    buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "buffers");
    return buffers && BIO_meth_set_read_ex(buffers, give_input) &&
           BIO_meth_set_write_ex(buffers, take_output) && BIO_meth_set_ctrl(buffers, control);
}

static void note_failure(bd_tls *tls, int result)
{
    int kind = SSL_get_error(tls->ssl, result);
    long verdict = SSL_get_verify_result(tls->ssl);
    if (kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_ZERO_RETURN)
        tls->failure = verdict == X509_V_OK ? bd_tls_reason() : X509_verify_cert_error_string(verdict);
}

/* An address is checked like a name, but may not be sent as one. */
static bool send_hello(bd_tls *tls, const char *host)
{
    SSL_set_connect_state(tls->ssl);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls->ssl), host) &&
        !(SSL_set1_host(tls->ssl, host) && SSL_set_tlsext_host_name(tls->ssl, host)))
        return false;
    bd_tls_decrypt(tls, (nd_string){0}, uv_buf_init((char[1]){0}, 1));
    return true;
}

bd_tls *bd_tls_new(SSL_CTX *context, const char *host)
{
    BD_AUTO(bd_tls) tls = calloc(1, sizeof *tls);
    if (!tls || !define_buffers() || !(tls->ssl = SSL_new(context)))
        return NULL;
    BIO *bio = BIO_new(buffers);
    if (!bio)
        return NULL;
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    if (!host)
        SSL_set_accept_state(tls->ssl);
    return !host || send_hello(tls, host) ? BD_TAKE(tls) : NULL;
}

void bd_tls_free(bd_tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    bd_bytes_release(&tls->output);
    bd_bytes_release(&tls->on_wire);
    bd_bytes_release(&tls->parts);
    free(tls);
}

size_t bd_tls_decrypt(bd_tls *tls, nd_string arrived, uv_buf_t plain)
{
    size_t size = 0;
    SSL *ssl = tls->ssl;
    tls->input = arrived;
    ERR_clear_error();
    for (size_t more; !tls->failure; size += more) {
        int result = SSL_read_ex(ssl, plain.base + size, plain.len - size, &more);
        tls->is_established |= SSL_is_init_finished(ssl) != 0;
        if (!result) {
            note_failure(tls, result);
            break;
        }
    }
    tls->input = (nd_string){0};
    tls->has_ended = SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN;
    return size;
}

void bd_tls_send(bd_tls *tls, const uv_buf_t *parts, unsigned count)
{
    bd_bytes_add(&tls->parts, parts, count * sizeof *parts);
    if (tls->parts.has_failed)
        tls->failure = "out of memory";
}

/* Small parts share a record: each costs a header, a tag and a call of the cipher. */
static void encrypt_record(bd_tls *tls)
{
    char record[BD_TLS_RECORD_SIZE];
    size_t size = 0, count = tls->parts.size / sizeof(uv_buf_t);
    while (tls->next_part < count && size < sizeof record) {
        uv_buf_t *part = (uv_buf_t *)tls->parts.data + tls->next_part;
        size_t taken = BD_MIN(part->len, sizeof record - size);
        if (taken)
            memcpy(record + size, part->base, taken);
        size += taken;
        if (taken == part->len)
            tls->next_part++;
        else
            *part = (uv_buf_t){.base = part->base + taken, .len = part->len - taken};
    }
    if (tls->next_part == count) {
        bd_bytes_release(&tls->parts);
        tls->next_part = 0;
    }
    ERR_clear_error();
    if (size && SSL_write(tls->ssl, record, (int)size) <= 0)
        tls->failure = bd_tls_reason();
}

void bd_tls_end(bd_tls *tls)
{
    if (tls->is_established && !tls->failure && tls->parts.size == 0 &&
        !(SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(tls->ssl);
}

uv_buf_t bd_tls_output(bd_tls *tls)
{
    bd_bytes_release(&tls->on_wire);
    while (tls->parts.size && tls->is_established && !tls->failure && tls->output.size < PIECE_SIZE)
        encrypt_record(tls);
    tls->on_wire = tls->output;
    tls->output = (bd_bytes){0};
    return (uv_buf_t){.base = tls->on_wire.data, .len = tls->on_wire.size};
}

bool bd_tls_is_established(const bd_tls *tls)
{
    return tls->is_established;
}

bool bd_tls_has_ended(const bd_tls *tls)
{
    return tls->has_ended;
}

const char *bd_tls_failure(const bd_tls *tls)
{
    return tls->failure;
}
