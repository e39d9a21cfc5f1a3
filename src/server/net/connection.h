/* src/server/net/connection.h: clients' sockets: reading, writing, back-pressure, time limits and
 * closing. What the bytes mean is up to a protocol. Each event loop has its own, for its own thread. */
#pragma once

#include "server/net/access.h"
#include "server/net/access_log.h"
#include "server/net/socket.h"

typedef struct bd_connection bd_connection;

typedef enum bd_event {
    BD_EVENT_REFUSED,  /* there are too many connections */
    BD_EVENT_TIMEOUT,  /* the time given to bd_connection_wait has passed */
    BD_EVENT_HANGUP,   /* the client will send no more */
    BD_EVENT_SHUTDOWN, /* the server wants to stop, and what had arrived by then has been received */
} bd_event;

/* A session is a protocol's state for one connection. None of these is called from inside a
 * bd_connection_ function. */
typedef struct bd_protocol {
    void *(*open)(bd_connection *connection, void *context); /* NULL if there is no memory */

    /* Where the next bytes belong if they are many, to save a copy; otherwise empty. */
    uv_buf_t (*destination)(void *session);

    /* Returns how many it took. If not all, reading stops until bd_connection_resume offers the rest. */
    size_t (*receive)(void *session, const char *data, size_t size);

    void (*notify)(void *session, bd_event event);

    /* The time to write: after bd_connection_wake, and after a write that had to wait. */
    void (*flush)(void *session);

    /* The connection is gone, and no longer borrows anything. */
    void (*close)(void *session);

    const char *preface; /* what its clients say first, which `receive` does not get */
} bd_protocol;

enum {
    BD_READ_SIZE = 64 << 10
};

typedef struct bd_connection_options {
    size_t limit;               /* for all loops together */
    uint64_t client_timeout_ms; /* for a client to take some of its reply, or to finish a refused upload */
    const bd_access *access;    /* NULL lets everyone in, in plain text */
} bd_connection_options;

/* The caller sets the protocols, their context and the options. */
typedef struct bd_connections {
    const bd_protocol *protocol;
    const bd_protocol *alternative; /* takes over a connection that begins with its preface */
    void *context;
    void (*after_read)(void *context); /* optional */
    bd_connection_options options;     /* may change at any time */

    /* The loops form a list, which never changes once one runs. Its first accepts for all. */
    struct bd_connections *first, *next;
    uv_async_t *wake;
    _Atomic(bd_connection *) arrived; /* from the first, and yet to be adopted; newest first */
    atomic_size_t count;              /* with those */

    /* Only the first's are used. */
    size_t loop_count;
    atomic_size_t admitted_count, refused_count; /* in all loops */
    struct bd_connections *last_chosen;

    bd_connection *all, *awake;
    size_t handshake_count;
    bd_connection *waiting; /* for a handshake slot, oldest first */
    bool is_draining;
    char read_buffer[BD_READ_SIZE], plain_buffer[BD_READ_SIZE + BD_TLS_RECORD_SIZE];
} bd_connections;

/* For one that is all zeros. `wake` is its loop's, which must answer it with bd_connections_adopt. */
void bd_connections_init(bd_connections *connections, uv_async_t *wake);

/* Adds another loop's to the end of the list. */
void bd_connections_append(bd_connections *last, bd_connections *added);

/* Takes a client from a listening socket, and gives it to the loop that has the fewest. Returns 0 or an errno
 * value: EAGAIN if none waits. */
int bd_connections_accept(bd_connections *first, int listener, bool is_unix);

/* Starts to serve the clients that the first loop has given it. */
void bd_connections_adopt(bd_connections *connections);

/* Flushes those that are awake, and the access log. False if there were none. */
bool bd_connections_flush(bd_connections *connections);

/* Tells every session to finish what it has and close. */
void bd_connections_drain(bd_connections *connections);

/* Asks for a flush before the loop sleeps, so that the replies of one iteration share a write. */
void bd_connection_wake(bd_connection *connection);

/* Borrows the bytes for as long as the connection is writing, and may not be called until then. */
void bd_connection_write(bd_connection *connection, uv_buf_t *parts, unsigned count);
bool bd_connection_is_writing(const bd_connection *connection);

/* Whether some of what was written still waits for the client to make room, if only in the kernel. */
bool bd_connection_is_behind(const bd_connection *connection);

/* The loop's time until which a client that is behind counts as reading. It is past for any other. */
uint64_t bd_connection_send_deadline(const bd_connection *connection);

/* Offers the bytes that `receive` left, once the current flush has returned, and reads on. */
void bd_connection_resume(bd_connection *connection);

/* Replaces the time limit; 0 lifts it. */
void bd_connection_wait(bd_connection *connection, uint64_t milliseconds);

/* Drops whatever else arrives. A hang-up is still noticed. */
void bd_connection_stop_receiving(bd_connection *connection);

/* Closes once the client has had its chance to read the last reply. */
void bd_connection_finish(bd_connection *connection);

void bd_connection_close(bd_connection *connection);

/* Reads an Authorization header. It does so even if there are no keys, since a reload may bring some. */
bd_credential bd_connection_credential(const bd_connection *connection, nd_string authorization);

/* BD_INVALID if the client should have spoken TLS, and BD_UNAUTHENTICATED if it lacks a key. */
BD_MUST_USE bd_status bd_connection_admit(const bd_connection *connection, const bd_credential *credential,
                                          bd_error *err);

/* The same number for every request with this key. 0 if the server has no keys, as anyone could invent one.
 */
uint64_t bd_connection_key_id(const bd_connection *connection, const bd_credential *credential);

/* Begin and end a request's entry in the access log, if that is on. `status` is that of `protocol`. */
void bd_connection_begin_entry(const bd_connection *connection, bd_access_entry *entry);
void bd_connection_end_entry(bd_connection *connection, bd_access_entry *entry, const char *protocol,
                             int status);
