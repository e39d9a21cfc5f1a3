#include "serving/loader/ensembles.h"

#include <argz.h>

#include "base/log.h"
#include "serving/ensemble/ensemble.h"
#include "serving/ensemble/members.h"
#include "serving/loader/eviction.h"

#define EACH_MEMBER(name, record)                                                                            \
    for (const char *(name) = NULL; ((name) = argz_next((record)->members, (record)->members_size, name));)

/* Changes with what its members serve. */
static uint64_t stamp_members(const bd_model_set *set, const bd_record *record)
{
    uint64_t stamp = 0;
    EACH_MEMBER (name, record) {
        const bd_record *member = bd_model_set_find(set, name);
        stamp = 31 * stamp + (member ? 1 + member->entry.is_wanted : 0);
        for (size_t i = 0; member && i < member->entry.versions.count; i++)
            stamp += member->entry.versions.items[i]->stamp;
    }
    return stamp;
}

static bool names_member(const bd_record *record, const char *name)
{
    EACH_MEMBER (known, record)
        if (strcmp(known, name) == 0)
            return true;
    return false;
}

static bd_status note_members(bd_record *record, const Inference__EnsembleScheduling *steps, bd_error *err)
{
    free(BD_TAKE(record->members));
    record->members_size = 0;
    for (size_t i = 0; steps && i < steps->n_step; i++)
        if (!names_member(record, steps->step[i]->model_name) &&
            argz_add(&record->members, &record->members_size, steps->step[i]->model_name) != 0)
            return bd_no_memory(err);
    return BD_OK;
}

/* NOLINTBEGIN(misc-no-recursion): BD_DEEPEST_ENSEMBLE bounds it */

/* Refuses a member that leads back to `whole`, or too far down. A record notes its members before it claims
 * any, so this also keeps two threads from waiting for each other. `walk` marks what has been seen. */
static bd_status check_nesting(bd_model_set *set, const bd_record *whole, bd_record *member, int depth,
                               bd_error *err)
{
    if (member == whole)
        return bd_fail(err, BD_INVALID, "the ensembles form a cycle, which leads back to \"%s\"",
                       whole->entry.name);
    if (!member || !member->members || (member->walk == set->walk_count && member->walk_depth >= depth))
        return BD_OK;
    if (depth >= BD_DEEPEST_ENSEMBLE)
        return bd_fail(err, BD_INVALID, "ensembles may be nested %d deep", BD_DEEPEST_ENSEMBLE);
    member->walk = set->walk_count;
    member->walk_depth = depth;
    EACH_MEMBER (name, member)
        BD_TRY(check_nesting(set, whole, bd_model_set_find(set, name), depth + 1, err));
    return BD_OK;
}

/* NULL if there is none. It may be dropped while this waits, so it is looked for each time. */
static bd_record *claim(bd_model_set *set, const char *name)
{
    bd_record *record;
    while ((record = bd_model_set_find(set, name)) && record->is_claimed)
        pthread_cond_wait(&set->has_unclaimed, &set->lock);
    if (record)
        bd_model_set_claim(set, record);
    return record;
}

static bool needs_update(const bd_record *member, bd_update_cause cause)
{
    const bd_entry *entry = &member->entry;
    if (cause == BD_UPDATE_BY_CALL)
        return true;
    if (member->is_unloaded_by_call || (cause == BD_UPDATE_AT_START && entry->reason))
        return false;
    return !entry->versions.count || cause == BD_UPDATE_IF_CHANGED;
}

static bd_update_outcome update_member(bd_model_set *set, bd_record *member, bd_update_cause cause,
                                       bd_error *err)
{
    if (!needs_update(member, cause))
        return BD_UPDATE_UNCHANGED;
    bool was_wanted = member->entry.is_wanted;
    bd_update_outcome outcome = bd_model_update_in_place(set, member, member->override, cause, err);
    member->is_implied |= !was_wanted && member->entry.is_wanted;
    return outcome;
}

static bd_update_outcome load_member(bd_model_set *set, const bd_record *whole, const char *name,
                                     bd_update_cause cause, bd_versions *held, bd_error *err)
{
    static _Thread_local int depth; /* of the ensembles that this thread is loading */
    set->walk_count++;
    if (check_nesting(set, whole, bd_model_set_find(set, name), depth + 1, err) != BD_OK)
        return BD_UPDATE_FAILED;
    bd_record *member = claim(set, name);
    bd_update_outcome outcome = BD_UPDATE_UNCHANGED;
    if (member) {
        depth++;
        outcome = update_member(set, member, cause, err);
        depth--;
        bd_model_set_unclaim(set, member);
    }
    if (outcome == BD_UPDATE_UNSETTLED || outcome == BD_UPDATE_CROWDED)
        return outcome;
    bd_version *highest;
    bd_pipeline_step any = {&(Inference__EnsembleStep){.model_version = -1}};
    if (bd_member_find(&any, member ? &member->entry : NULL, &highest, err) != BD_OK)
        return BD_UPDATE_FAILED;
    held->items[held->count++] = bd_version_ref(highest);
    return BD_UPDATE_LOADED;
}

bd_update_outcome bd_ensembles_load_members(bd_model_set *set, bd_record *record, const bd_manifest *manifest,
                                            bd_update_cause cause, bd_versions *held, bd_error *err)
{
    const Inference__EnsembleScheduling *steps =
        ((const bd_model_config *)manifest->config.root)->ensemble_scheduling;
    if (steps && (!steps->n_step || steps->n_step > BD_MOST_STEPS))
        steps = NULL; /* its own load refuses it */
    if (note_members(record, steps, err) != BD_OK)
        return BD_UPDATE_FAILED;
    if (!steps)
        return BD_UPDATE_LOADED;
    *held = (bd_versions){calloc(steps->n_step, sizeof(bd_version *))};
    if (!held->items) {
        err->status = bd_no_memory(err);
        return BD_UPDATE_FAILED;
    }
    bd_update_outcome outcome = BD_UPDATE_LOADED;
    for (size_t i = 0; i < steps->n_step && outcome == BD_UPDATE_LOADED; i++) {
        const char *name = steps->step[i]->model_name;
        bool is_done = !*name;
        for (size_t j = 0; j < held->count; j++)
            is_done |= strcmp(held->items[j]->name, name) == 0;
        outcome = is_done ? outcome : load_member(set, record, name, cause, held, err);
        if (outcome == BD_UPDATE_FAILED) {
            bd_step_prefix(steps->step[i], i, err);
            bd_tree_locate(&manifest->config, steps->step[i], err);
        }
    }
    record->members_stamp = stamp_members(set, record);
    return outcome;
}

void bd_ensembles_unload_members(bd_model_set *set, const bd_record *record)
{
    EACH_MEMBER (name, record) {
        bd_record *member = bd_model_set_find(set, name);
        if (!member || !member->is_implied || bd_ensembles_need(set, member))
            continue;
        bd_model_set_claim(set, member);
        bd_model_unload(set, member);
        bd_model_set_unclaim(set, member);
        bd_ensembles_unload_members(set, member);
    }
}
/* NOLINTEND(misc-no-recursion) */

static bd_status check(const bd_model_set *set, const bd_pipeline *pipeline, bd_error *err)
{
    BD_AUTO_FREE bd_version **members = calloc(pipeline->step_count, sizeof(bd_version *));
    if (!members)
        return bd_no_memory(err);
    for (size_t i = 0; i < pipeline->step_count; i++) {
        const bd_record *member = bd_model_set_find(set, pipeline->steps[i].config->model_name);
        if (!(member && bd_entry_is_awaited(&member->entry)) &&
            bd_member_find(&pipeline->steps[i], member ? &member->entry : NULL, &members[i], err) != BD_OK)
            return bd_pipeline_locate_step(pipeline, i, err);
    }
    return bd_members_check(pipeline, members, err);
}

bd_status bd_ensembles_check(const bd_model_set *set, const bd_versions *versions, bd_error *err)
{
    for (size_t i = 0; i < versions->count; i++)
        if (bd_version_ensemble(versions->items[i]))
            BD_TRY(check(set, &bd_version_ensemble(versions->items[i])->pipeline, err));
    return BD_OK;
}

bool bd_ensembles_need(const bd_model_set *set, const bd_record *member)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->records[i]->entry.versions.count && names_member(set->records[i], member->entry.name))
            return true;
    return false;
}

static void stop_serving(bd_model_set *set, bd_record *record, const bd_error *reason)
{
    bd_entry *entry = &record->entry;
    bd_record_serve(record, (bd_versions){0});
    bd_eviction_settle(set, record);
    free(entry->reason);
    entry->reason = strdup(reason->message);
    entry->has_failed = true;
    record->tried_stamp = 0;
    bd_model_set_publish(set, record);
    bd_log(BD_LOG_ERROR, "model \"%s\": not served until its members fit again: %s", entry->name,
           reason->message);
}

/* Whether it has begun or ceased to serve. */
static bool review(bd_model_set *set, bd_record *record)
{
    const bd_entry *entry = &record->entry;
    bd_error err;
    uint64_t stamp = stamp_members(set, record);
    bool has_changed = stamp != record->members_stamp;
    record->members_stamp = stamp;
    if (has_changed && entry->reason) {
        record->tried_stamp = 0;
        if (!entry->is_on_demand && bd_model_update_in_place(set, record, record->override,
                                                             BD_UPDATE_ON_DEMAND, &err) == BD_UPDATE_LOADED)
            return true;
    }
    /* What serves may be older than the files that `members` was read from, so it is always checked. */
    bd_status status = bd_ensembles_check(set, &entry->versions, &err);
    if (status == BD_OK || status == BD_NO_MEMORY)
        return false;
    stop_serving(set, record, &err);
    return true;
}

void bd_ensembles_review(bd_model_set *set)
{
    bool has_changed = true;
    for (int pass = 0; has_changed && pass <= BD_DEEPEST_ENSEMBLE; pass++) {
        has_changed = false;
        for (size_t i = 0; i < set->count && !set->is_stopped; i++) {
            bd_record *record = set->records[i];
            if (!record->members || !record->entry.is_wanted || record->is_claimed)
                continue;
            bd_model_set_claim(set, record);
            has_changed |= review(set, record);
            bd_model_set_unclaim(set, record);
        }
    }
}
