/* Who a connection's client is, whether it may come in, and what is logged of it. */
#include "server/net/connection_state.h"

const bd_access *bd_connection_access(const bd_connection *connection)
{
    static const bd_access none;
    return connection->connections->options.access ? connection->connections->options.access : &none;
}

const char *bd_connection_client(bd_connection *connection)
{
    struct sockaddr_storage address;
    int size = sizeof address;
    if (connection->socket.handle.type != UV_TCP)
        return "unix";
    if (!connection->client[0] &&
        uv_tcp_getpeername(&connection->socket.tcp, (struct sockaddr *)&address, &size) == 0)
        bd_socket_address_name((struct sockaddr *)&address, (socklen_t)size, connection->client,
                               sizeof connection->client);
    return connection->client[0] ? connection->client : "unknown";
}

bd_credential bd_connection_credential(const bd_connection *connection, nd_string authorization)
{
    return bd_api_keys_credential(bd_connection_access(connection)->keys, authorization);
}

bd_status bd_connection_admit(const bd_connection *connection, const bd_credential *credential, bd_error *err)
{
    const bd_api_keys *keys = bd_connection_access(connection)->keys;
    if (connection->expects_tls && !connection->tls)
        return bd_fail(err, BD_INVALID,
                       "this port expects TLS, but got plain text; use https:// or a secure channel");
    return keys ? bd_api_keys_check(keys, credential, err) : BD_OK;
}

uint64_t bd_connection_key_id(const bd_connection *connection, const bd_credential *credential)
{
    uint64_t id;
    memcpy(&id, credential->digest, sizeof id);
    return bd_connection_access(connection)->keys ? id : 0;
}

void bd_connection_begin_entry(const bd_connection *connection, bd_access_entry *entry)
{
    uint64_t format = bd_connection_access(connection)->log_format;
    if (format != BD_ACCESS_LOG_NONE)
        *entry = (bd_access_entry){bd_now_ns(), format == BD_ACCESS_LOG_JSON, .method = "-"};
}

void bd_connection_end_entry(bd_connection *connection, bd_access_entry *entry, const char *protocol,
                             int status)
{
    if (entry->start_ns)
        bd_access_log_add(entry, bd_connection_client(connection), protocol, status);
}
