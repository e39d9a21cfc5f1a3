#include "fetch/faults.h"

#include <stdarg.h>
#include <stdio.h>

void bd_fault_set(bd_fault *fault, const char *format, ...)
{
    *fault = (bd_fault){.error.status = BD_UNAVAILABLE, .may_pass = true};
    va_list args;
    va_start(args, format);
    vsnprintf(fault->error.message, sizeof fault->error.message, format, args);
    va_end(args);
}

/* A server may repeat what it was sent. */
static const char *without_token(const bd_hf_hub *hub, const char *text)
{
    return *hub->token && strstr(text, hub->token) ? "" : text;
}

void bd_fault_from_curl(bd_fault *fault, const bd_hf_hub *hub, const char *file, CURLcode code,
                        const char *details)
{
    details = strchr(details, '@') ? "a URL is malformed" : without_token(hub, details); /* USER:PASSWORD@ */
    const char *advice = "check HF_ENDPOINT and any proxy on the way";
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        bd_fault_set(fault, "cannot get %s from %s: %s", file, hub->host, details);
        return;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        advice = "install ca-certificates, or set SSL_CERT_FILE to the certificate of the server's authority";
        break;
    default:
        break;
    }
    bd_error_set(&fault->error, BD_UNAVAILABLE, "cannot get %s from %s: %s; %s", file, hub->host, details,
                 advice);
}

void bd_fault_from_reply(bd_fault *fault, const bd_hf_hub *hub, const bd_hf_address *address,
                         const char *file, const bd_hf_reply *reply)
{
    const char *code = reply->error_code, *words = without_token(hub, reply->error_message);
    const char *token = *hub->token ? "use a token of an account that may read it"
                                    : "set HF_TOKEN to a token of an account that may read it";
    char answer[sizeof reply->error_message + 32];
    snprintf(answer, sizeof answer, "HTTP %d%s%s", reply->status, *words ? ": " : "", words);

    /* To those who may not see it, the hub answers 401 whether or not a repository exists. */
    bool is_token_refused = reply->status == 401 && *hub->token && strcmp(code, "RepoNotFound") != 0;
    bd_error *err = &fault->error;
    if (strcmp(code, "GatedRepo") == 0)
        bd_error_set(err, BD_FORBIDDEN,
                     "the repository is gated; accept its terms on its page, %s/%s, and %s", hub->host,
                     address->id, token);
    else if (strcmp(code, "RevisionNotFound") == 0)
        bd_error_set(err, BD_NOT_FOUND,
                     "the repository has no revision \"%s\"; name one of its branches, tags or commits",
                     address->revision);
    else if (is_token_refused)
        bd_error_set(err, BD_UNAUTHENTICATED,
                     "%s refused the token (%s); put a valid one in HF_TOKEN or the token file, or remove it",
                     hub->host, answer);
    else if (reply->status == 401 || strcmp(code, "RepoNotFound") == 0)
        bd_error_set(err, BD_NOT_FOUND,
                     "%s has no such repository; check the spelling, or if it is private, %s", hub->host,
                     token);
    else if (reply->status == 403)
        bd_error_set(err, BD_FORBIDDEN, "%s forbids reading %s (%s); check the spelling, or %s", hub->host,
                     file, answer, token);
    else if (reply->status == 408 || reply->status == 429 || (reply->status >= 500 && reply->status != 501))
        bd_fault_set(fault, "%s could not give %s (%s)", hub->host, file, answer);
    else
        bd_error_set(err, BD_INVALID,
                     "%s could not give %s (%s); check that HF_ENDPOINT names the hub or a mirror of it",
                     hub->host, file, answer);
}
