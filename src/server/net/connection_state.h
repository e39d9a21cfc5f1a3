/* src/server/net/connection_state.h: what the files that make up a connection share. */
#pragma once

#include "server/net/connection.h"

typedef enum bd_handshake_state {
    BD_HANDSHAKE_NONE,
    BD_HANDSHAKE_WAITING,
    BD_HANDSHAKE_RUNNING,
} bd_handshake_state;

struct bd_connection {
    bd_socket socket;
    uv_timer_t timer;
    bd_connections *connections;
    int descriptor; /* until `socket` has it */
    const bd_protocol *protocol;
    void *session; /* NULL until a handshake is over */
    bd_tls *tls;
    char client[INET6_ADDRSTRLEN + sizeof "[]:65535"]; /* empty until it is asked for */
    size_t preface_size; /* how much of the alternative's has come, until the protocol is known */
    bd_connection *prev, *next, *next_awake, *prev_waiting, *next_waiting;
    bd_handshake_state handshake;

    bd_bytes unread;                  /* what `receive` left */
    size_t owed_size;                 /* of the bytes that were in the kernel when the server began to stop */
    uint64_t written_size, sent_size; /* ever, and how much of that had left at the last check */

    /* In the loop's time. Deadlines move with every request, so the timer follows only when it must. */
    uint64_t read_deadline, send_check_time, linger_deadline, handshake_deadline, timer_due;
    uint64_t send_deadline; /* for a client that is behind to take some more */

    bool is_refused, is_awake, is_writing, wants_unread, discards_input, has_hung_up, is_finishing,
        is_closing;
    bool is_unix, knows_protocol, expects_tls, is_shutdown_due;
};

/* accept.c */

/* Frees its place under max_connections. */
void bd_connection_uncount(const bd_connection *connection);

/* connection.c */

void bd_connection_notify(bd_connection *connection, bd_event event);

/* Gives one that is finishing a while longer, as its client may still be sending. */
void bd_connection_linger(bd_connection *connection);

/* Writes TLS's pending output, as far as the socket takes it. */
void bd_connection_write_tls(bd_connection *connection);

/* After a deadline has been brought forward. */
void bd_connection_arm_timer(bd_connection *connection);

/* handshakes.c */

/* False if every slot is taken. The caller then stops reading, which starts again once it has one. */
bool bd_handshake_acquire(bd_connection *connection);

/* Gives up its slot or its place in the wait list, if it has either. */
void bd_handshake_release(bd_connection *connection);

/* At handshake_deadline. Closes it if others are waiting. */
void bd_handshake_end_turn(bd_connection *connection);

/* reading.c */

void bd_connection_open_session(bd_connection *connection);
void bd_connection_start_reading(bd_connection *connection);
void bd_connection_offer_unread(bd_connection *connection);

/* Notifies it of BD_EVENT_SHUTDOWN once its session has taken all that has arrived by now. */
void bd_connection_drain(bd_connection *connection);

/* admission.c */

/* Never NULL. It lasts for this turn of the loop. */
const bd_access *bd_connection_access(const bd_connection *connection);

/* Its address and port, "unix" or "unknown". */
const char *bd_connection_client(bd_connection *connection);
