/* src/server/codec/text/lookup.h: which model a request for text is meant for. */
#pragma once

#include "serving/repository/repository.h"
#include "serving/tasks/text_request.h"

/* The version of an entry that answers requests for text, or NULL. */
static inline bd_version *bd_entry_text(const bd_entry *entry)
{
    return entry->versions.count && bd_version_text(entry->versions.items[0]) ? entry->versions.items[0]
                                                                              : NULL;
}

/* Clients are given a model's id on the hub, and a folder may be anyone's copy of that model. So this cuts
 * the publisher off a name that is not found, or fails if the shorter name is another's hf:// model. */
BD_MUST_USE bd_status bd_text_settle_name(const bd_repository *repository, nd_string *name, bd_error *err);

/* The entry that must load before bd_text_find can answer for this name, which may be empty; or NULL. */
const bd_entry *bd_text_awaited(const bd_repository *repository, nd_string name);

/* Lends a version that serves one of `tasks`, a bit for each: the one that is named, or else the only one.
 * `if_several` ends the error by saying how to name one. A model of another kind is lent even as this fails.
 */
BD_MUST_USE bd_status bd_text_find(const bd_repository *repository, nd_string name, unsigned tasks,
                                   const char *if_several, bd_version **out, bd_error *err);

/* For the bd_text_api of a body that has a "model". */
BD_MUST_USE bd_status bd_text_find_for(const bd_repository *repository, bd_text_request *request,
                                       bd_version **out, bd_error *err);

/* Which of `tasks` a version that takes text serves, its main one first. BD_TASK_INFER if none. */
bd_task bd_task_among(const bd_version *version, unsigned tasks);
