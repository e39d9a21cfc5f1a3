/* src/server/net/tls.h: TLS between buffers, for servers and clients. It touches no socket, and is
 * for one thread. */
#pragma once

#include <uv.h>

#include "base/util.h"
#include "server/net/tls_context.h"
#include "serving/format/bytes.h"

enum {
    BD_TLS_RECORD_SIZE = 16 << 10, /* the most plain text in one */
    BD_TLS_FIRST_BYTE = 22,        /* of every handshake */
};

typedef struct bd_tls bd_tls;

/* `host` is the name or address that a client expects of its server, and NULL for a server. NULL if there
 * is no memory. */
bd_tls *bd_tls_new(SSL_CTX *context, const char *host);

/* Accepts NULL. */
void bd_tls_free(bd_tls *tls);
BD_DEFINE_AUTO(bd_tls)

/* Takes all that has arrived, and returns the size of the plain text. `plain` needs room for
 * BD_TLS_RECORD_SIZE more than arrived, since it may complete a record. There may be output afterwards. */
size_t bd_tls_decrypt(bd_tls *tls, nd_string arrived, uv_buf_t plain);

/* Borrows the parts' bytes until bd_tls_output comes back empty, and may not be called until then. They
 * wait for the handshake. */
void bd_tls_send(bd_tls *tls, const uv_buf_t *parts, unsigned count);

/* Says that nothing more will be sent, unless the handshake or a message is unfinished. */
void bd_tls_end(bd_tls *tls);

/* The next piece to put on the wire, which lasts until the next call; empty if there is none. */
uv_buf_t bd_tls_output(bd_tls *tls);

bool bd_tls_is_established(const bd_tls *tls);

/* Whether the peer has said that it will send no more. */
bool bd_tls_has_ended(const bd_tls *tls);

/* NULL, or a lasting phrase that says why it cannot go on. The output may hold an alert for the peer. */
const char *bd_tls_failure(const bd_tls *tls);
