/* src/cli/bench/client.h: one HTTP/1.1 connection with one request in flight. For its loop's thread. */
#pragma once

#include <llhttp.h>
#include <uv.h>

#include "config/address.h"
#include "server/net/tls.h"

/* The end of the help of each command that talks to a server. */
#define BD_CLIENT_HELP                                                                                       \
    "\nEnvironment:\n"                                                                                       \
    "  BATCHD_API_KEY  the key to send, if the server needs one\n"                                           \
    "  SSL_CERT_FILE   the certificates to trust for https://, if not the system's\n"

typedef struct bd_target {
    const char *name; /* as the user gave it, less the scheme */
    nd_string key;    /* empty for none */
    SSL_CTX *tls;     /* NULL for plain text */
    bd_address parts;
    struct sockaddr_storage address;
} bd_target;

typedef struct bd_client bd_client;
typedef struct bd_client_socket bd_client_socket;

/* The owner sets the first four fields, and leaves the rest at zero. */
struct bd_client {
    uv_loop_t *loop;
    const bd_target *target;
    /* Ends each bd_client_send, never from inside it. `outcome` is the HTTP status, 0 if there was no
     * message to send, or a libuv error. It may send again. */
    void (*done)(bd_client *client, int outcome);
    bool keeps_body; /* of a 200 too */

    bd_bytes body;           /* of the last reply */
    bool is_unreachable;     /* the last attempt to connect failed */
    const char *tls_failure; /* of the last connection, or NULL */
    bool is_busy;
    const bd_bytes *message;
    bd_client_socket *socket;
    llhttp_t parser;
};

/* Connects if need be, and sends a whole request, which must outlive the loop; with NULL it only
 * connects. Returns 0, or a libuv error and then `done` is not called. */
BD_MUST_USE int bd_client_send(bd_client *client, const bd_bytes *message);

/* Hangs up, without calling `done`. The client can send again. The loop must run once more. */
void bd_client_close(bd_client *client);

/* Says what a negative outcome means. */
const char *bd_client_explain(const bd_client *client, int outcome);

/* Appends a request line for `path` followed by `route`, both already escaped, the host and the key. */
void bd_client_write_head(bd_bytes *out, const bd_target *target, const char *method, const char *path,
                          const char *route);

/* The calls below run the default loop until they are done. */

/* Looks up [https://]HOST:PORT or unix:PATH, which *target borrows. Of a host's addresses it takes the first
 * that can be reached, or else the last. BD_INVALID if the text is neither. The key is BATCHD_API_KEY. */
BD_MUST_USE bd_status bd_target_find(const char *address, uint64_t timeout_ns, bd_target *target,
                                     bd_error *err);

/* Both wait for the body of a 200 reply to a GET. On BD_OK the caller owns *body. */
BD_MUST_USE bd_status bd_client_get(const bd_target *target, const char *path, const char *route,
                                    uint64_t timeout_ns, bd_bytes *body, bd_error *err);
BD_MUST_USE bd_status bd_client_fetch(const char *address, const char *path, uint64_t timeout_ns,
                                      bd_bytes *body, bd_error *err);
