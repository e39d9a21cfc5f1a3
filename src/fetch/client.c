#include "fetch/client.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "fetch/cache.h"
#include "fetch/faults.h"
#include "fetch/progress.h"

enum {
    MOST_TRIES = 5, /* in a row that bring nothing new */
    FIRST_WAIT_MS = 500,
    LONGEST_WAIT_S = 300, /* the hub's rate limits count over five minutes */
    WAIT_STEP_MS = 50,
    MOST_REDIRECTS = 10,
    BUFFER_SIZE = 256 << 10,
};

/* One request, with its redirects. */
typedef struct transfer {
    const bd_hf_file *file;
    bd_hf_reply reply;
    uint64_t silence_ns, heard_ns;
    bool is_answered; /* we ended it, as its head said all that we need */
    bd_fault fault;   /* for which we ended it */

    /* Of a download; otherwise `path` is NULL. */
    const char *path;
    int fd;
    int64_t offset, size;
    bd_progress *progress;
} transfer;

struct bd_hf_client {
    const bd_hf_address *address;
    bd_fetch_options options;
    bd_hf_hub hub;
    char commit[BD_HF_HASH_SIZE];
    bool ignores_range; /* the server does, or answers it wrongly */
    const bd_libcurl *curl;
    CURL *handle;
    char details[CURL_ERROR_SIZE];
    transfer now;
};

static bool is_cancelled(const bd_hf_client *client)
{
    return client->options.is_cancelled && *client->options.is_cancelled;
}

bd_status bd_hf_client_wait(const bd_hf_client *client, uint64_t ms, bd_error *err)
{
    for (uint64_t waited = 0; waited < ms && !is_cancelled(client); waited += WAIT_STEP_MS)
        usleep(WAIT_STEP_MS * 1000);
    return is_cancelled(client) ? bd_fail(err, BD_CANCELLED, "the download was cancelled") : BD_OK;
}

static bool go_back_to_start(transfer *t)
{
    t->offset = 0;
    if (ftruncate(t->fd, 0) == 0)
        return true;
    bd_hf_cache_fail(t->path, errno, &t->fault.error);
    return false;
}

/* At the end of a download's last head. Whether its body is wanted. */
static bool accept_body(bd_hf_client *client, transfer *t)
{
    const bd_hf_reply *reply = &t->reply;
    bool is_misplaced = reply->status == 416 || (reply->status == 206 && reply->range_start != t->offset);
    if (is_misplaced) {
        client->ignores_range = true;
        if (go_back_to_start(t))
            bd_fault_set(&t->fault, "%s sent another part of %s than was asked for", client->hub.host,
                         t->file->name);
        return false;
    }
    t->is_answered = reply->status != 200 && reply->status != 206;
    if (t->is_answered)
        return false;
    if (reply->status == 200 && t->offset > 0) {
        bd_log(BD_LOG_WARNING, "%s: %s cannot resume a download, so %s begins again", client->address->text,
               client->hub.host, t->file->name);
        client->ignores_range = true;
        if (!go_back_to_start(t))
            return false;
    }
    if (t->size == BD_HF_UNKNOWN)
        t->size = reply->status == 200 ? reply->length : reply->range_total;
    return true;
}

static size_t take_header(char *line, BD_UNUSED size_t one, size_t size, void *context)
{
    bd_hf_client *client = context;
    transfer *t = &client->now;
    t->heard_ns = bd_now_ns();
    if (!bd_hf_reply_read(&t->reply, (nd_string){line, size}) || t->reply.status < 200)
        return size;
    bool is_redirect = t->reply.status / 100 == 3;
    if (t->path)
        return is_redirect || accept_body(client, t) ? size : 0;
    /* The storage that a large file's redirect leads to may answer nothing but GET. */
    t->is_answered = is_redirect && *t->reply.linked_etag && t->reply.linked_size != BD_HF_UNKNOWN;
    return t->is_answered ? 0 : size;
}

static size_t take_body(char *bytes, BD_UNUSED size_t one, size_t size, void *context)
{
    bd_hf_client *client = context;
    transfer *t = &client->now;
    t->is_answered = !t->path || t->reply.status / 100 != 2;
    if (t->is_answered)
        return 0;
    if (t->size != BD_HF_UNKNOWN && (int64_t)size > t->size - t->offset) {
        if (go_back_to_start(t))
            bd_error_set(&t->fault.error, BD_INVALID,
                         "%s sent more of %s than the %jd bytes that it announced; check HF_ENDPOINT and any "
                         "proxy on the way",
                         client->hub.host, t->file->name, (intmax_t)t->size);
        return 0;
    }
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(t->fd, bytes + done, size - done, t->offset);
        if (written < 0 && errno != EINTR) {
            bd_hf_cache_fail(t->path, errno, &t->fault.error);
            return 0;
        }
        done += (size_t)BD_MAX(written, 0);
        t->offset += BD_MAX(written, 0);
    }
    t->heard_ns = bd_now_ns();
    return size;
}

/* libcurl calls it at least once a second. */
static int watch(void *context, BD_UNUSED curl_off_t a, BD_UNUSED curl_off_t b, BD_UNUSED curl_off_t c,
                 BD_UNUSED curl_off_t d)
{
    bd_hf_client *client = context;
    transfer *t = &client->now;
    if (t->fault.error.status != BD_OK || bd_hf_client_wait(client, 0, &t->fault.error) != BD_OK)
        return 1;
    if (t->progress)
        bd_progress_note(t->progress, t->offset, t->size);
    if (bd_now_ns() - t->heard_ns < t->silence_ns)
        return 0;
    bd_fault_set(&t->fault, "%s sent nothing of %s for %g s, which is the limit that %s sets",
                 client->hub.host, t->file->name, (double)t->silence_ns / (double)BD_NS_PER_S,
                 t->path ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT");
    return 1;
}

#define SET(option, value) (client->curl->easy_setopt(client->handle, CURLOPT_##option, (value)) == CURLE_OK)

/* libcurl sends the token only to the scheme, host and port that a request begins with. Those that are too
 * old to look at all three also lack PROTOCOLS_STR. */
static bool set_up(bd_hf_client *client)
{
    const bd_hf_hub *hub = &client->hub;
    const char *protocols = strncasecmp(hub->endpoint, "https:", 6) == 0 ? "https" : "http,https";
    return SET(PROTOCOLS_STR, protocols) && SET(REDIR_PROTOCOLS_STR, protocols) && SET(FOLLOWLOCATION, 1L) &&
           SET(MAXREDIRS, (long)MOST_REDIRECTS) && SET(NOSIGNAL, 1L) &&
           SET(USERAGENT, "batchd/" BD_VERSION) && SET(ACCEPT_ENCODING, "identity") &&
           SET(BUFFERSIZE, (long)BUFFER_SIZE) && SET(SUPPRESS_CONNECT_HEADERS, 1L) &&
           SET(ERRORBUFFER, client->details) && SET(HEADERFUNCTION, take_header) && SET(HEADERDATA, client) &&
           SET(WRITEFUNCTION, take_body) && SET(WRITEDATA, client) && SET(XFERINFOFUNCTION, watch) &&
           SET(XFERINFODATA, client) && SET(NOPROGRESS, 0L) && (!hub->ca_file || SET(CAINFO, hub->ca_file)) &&
           (!hub->ca_folder || SET(CAPATH, hub->ca_folder)) &&
           (!*hub->token || (SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, hub->token)));
}

bd_status bd_hf_client_new(const bd_hf_address *address, const bd_fetch_options *options, bd_hf_client **out,
                           bd_error *err)
{
    BD_AUTO(bd_hf_client) client = calloc(1, sizeof *client);
    if (!client)
        return bd_no_memory(err);
    client->address = address;
    client->options = *options;
    BD_TRY(bd_hf_hub_read(&client->hub, err));
    BD_TRY(bd_libcurl_load(&client->curl, err));
    client->handle = client->curl->easy_init();
    if (!client->handle)
        return bd_no_memory(err);
    if (!set_up(client))
        return bd_fail(err, BD_UNSUPPORTED, "downloads need libcurl 7.85 or later, with TLS");
    *out = BD_TAKE(client);
    return BD_OK;
}

void bd_hf_client_free(bd_hf_client *client)
{
    if (client && client->handle)
        client->curl->easy_cleanup(client->handle);
    free(client);
}

const char *bd_hf_client_commit(const bd_hf_client *client)
{
    return client->commit;
}

const char *bd_hf_client_host(const bd_hf_client *client)
{
    return client->hub.host;
}

/* Appends a slash and the text, with all but `plain`, letters and digits percent-encoded. */
static char *append_to_url(char *end, const char *text, const char *plain)
{
    *end++ = '/';
    for (; *text; text++)
        end += sprintf(end, isalnum((unsigned char)*text) || strchr(plain, *text) ? "%c" : "%%%02X",
                       (unsigned char)*text);
    return end;
}

/* Leaves any failure in client->now.fault. */
static void perform(bd_hf_client *client)
{
    transfer *t = &client->now;
    char url[BD_HF_SETTING_SIZE + 4 * (sizeof client->address->text + BD_HF_NAME_SIZE)], range[32];
    char *end = append_to_url(stpcpy(url, client->hub.endpoint), client->address->id, "-._/");
    end = append_to_url(stpcpy(end, "/resolve"), *client->commit ? client->commit : client->address->revision,
                        "-._");
    append_to_url(end, t->file->name, "-._/");
    snprintf(range, sizeof range, "%jd-", (intmax_t)t->offset);

    bd_hf_reply_init(&t->reply);
    t->fault = (bd_fault){0};
    t->is_answered = false;
    t->heard_ns = bd_now_ns();
    *client->details = '\0';
    bool is_set = SET(URL, url) && SET(RANGE, t->offset ? range : NULL) &&
                  (t->path ? SET(HTTPGET, 1L) : SET(NOBODY, 1L));
    CURLcode code = is_set ? client->curl->easy_perform(client->handle) : CURLE_OUT_OF_MEMORY;
    if (t->fault.error.status == BD_OK && code != CURLE_OK && !t->is_answered)
        bd_fault_from_curl(&t->fault, &client->hub, t->file->name, code,
                           *client->details ? client->details : client->curl->easy_strerror(code));
}

/* After the failure of try number `tries`. BD_OK once it is time for the next. */
static bd_status wait_to_retry(const bd_hf_client *client, int tries, bd_error *err)
{
    const transfer *t = &client->now;
    if (!t->fault.may_pass) {
        *err = t->fault.error;
        return err->status;
    }
    if (client->options.tries_once)
        return bd_fail(err, BD_UNAVAILABLE, "%s", t->fault.error.message);
    if (t->reply.retry_after_s > LONGEST_WAIT_S)
        return bd_fail(err, BD_UNAVAILABLE, "%s; try again in %jd s, as it asks", t->fault.error.message,
                       (intmax_t)t->reply.retry_after_s);
    if (tries == MOST_TRIES)
        return bd_fail(err, BD_UNAVAILABLE,
                       "%s; gave up after %d tries. Check the network, HF_ENDPOINT and https_proxy, and try "
                       "again%s",
                       t->fault.error.message, tries,
                       t->offset && !client->ignores_range ? ": the download will resume" : "");
    uint64_t ms = t->reply.retry_after_s == BD_HF_UNKNOWN ? (uint64_t)FIRST_WAIT_MS << (tries - 1)
                                                          : (uint64_t)t->reply.retry_after_s * 1000;
    bd_log(BD_LOG_WARNING, "%s: %s; trying again in %g s", client->address->text, t->fault.error.message,
           (double)ms / 1000);
    return bd_hf_client_wait(client, ms, err);
}

/* Mirrors give no X-Error-Code. */
static bool is_missing(const bd_hf_reply *reply)
{
    return reply->status == 404 && bd_is_listed(reply->error_code, BD_NAMES("EntryNotFound", ""));
}

static bool describes_file(const bd_hf_reply *reply)
{
    return reply->status == 200 || (reply->status / 100 == 3 && *reply->linked_etag);
}

static bd_status take_commit(bd_hf_client *client, const char *commit, bd_error *err)
{
    const char *wanted = *client->commit ? client->commit : client->address->revision;
    if (*commit && bd_hf_is_hash(wanted) && strcmp(commit, wanted) != 0)
        return bd_fail(err, BD_INVALID, "%s answered from commit %s, and not %s; check HF_ENDPOINT",
                       client->hub.host, commit, wanted);
    if (*commit)
        memcpy(client->commit, commit, sizeof client->commit);
    return BD_OK;
}

bd_status bd_hf_client_describe(bd_hf_client *client, bd_hf_file *file, bd_error *err)
{
    transfer *t = &client->now;
    *t = (transfer){.file = file, .silence_ns = client->hub.head_ns};
    for (int tries = 1;; tries++) {
        perform(client);
        if (t->fault.error.status == BD_OK && (describes_file(&t->reply) || is_missing(&t->reply)))
            break;
        if (t->fault.error.status == BD_OK)
            bd_fault_from_reply(&t->fault, &client->hub, client->address, file->name, &t->reply);
        BD_TRY(wait_to_retry(client, tries, err));
    }
    BD_TRY(take_commit(client, t->reply.commit, err));
    *file->checksum = '\0';
    if (is_missing(&t->reply) && !*t->reply.linked_etag)
        return BD_OK;
    bd_hf_reply_describe(&t->reply, file);
    if (!*client->commit || !*file->checksum)
        return bd_fail(err, BD_INVALID,
                       "%s gives no valid %s for %s; check that HF_ENDPOINT names the hub or a mirror of it",
                       client->hub.host, *client->commit ? "checksum in ETag" : "X-Repo-Commit", file->name);
    return BD_OK;
}

static bd_status download(bd_hf_client *client, bd_error *err)
{
    transfer *t = &client->now;
    int64_t furthest = t->offset;
    for (int tries = 1; t->offset != t->size; tries++) {
        if (client->ignores_range && !go_back_to_start(t))
            return wait_to_retry(client, tries, err);
        perform(client);
        bool has_failed = t->fault.error.status != BD_OK;
        if (!has_failed && t->reply.status != 200 && t->reply.status != 206)
            bd_fault_from_reply(&t->fault, &client->hub, client->address, t->file->name, &t->reply);
        else if (t->offset == t->size || (!has_failed && t->size == BD_HF_UNKNOWN))
            break;
        else if (!has_failed)
            bd_fault_set(&t->fault, "%s sent only %jd of the %jd bytes of %s", client->hub.host,
                         (intmax_t)t->offset, (intmax_t)t->size, t->file->name);
        tries = t->offset > furthest && !client->ignores_range ? 1 : tries;
        furthest = BD_MAX(furthest, t->offset);
        BD_TRY(wait_to_retry(client, tries, err));
    }
    return BD_OK;
}

bd_status bd_hf_client_download(bd_hf_client *client, const bd_hf_file *file, int fd, const char *path,
                                bd_error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return bd_hf_cache_fail(path, errno, err);
    bd_progress progress = {.address = client->address->text, .file = file->name};
    client->now = (transfer){.file = file,
                             .silence_ns = client->hub.body_ns,
                             .path = path,
                             .fd = fd,
                             .offset = status.st_size,
                             .size = file->size,
                             .progress = &progress};
    if (file->size != BD_HF_UNKNOWN && status.st_size > file->size && !go_back_to_start(&client->now))
        return wait_to_retry(client, 1, err);
    bd_progress_begin(&progress, client->now.offset, file->size);
    bd_status result = download(client, err);
    bd_progress_end(BD_TAKE(client->now.progress));
    return result;
}
