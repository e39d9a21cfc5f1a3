#include "server/codec/profile.h"
#include "server/control/control.h"

bd_status bd_get_profile(const bd_control_request *request, bd_error *err)
{
    ND_AUTO_PROFILE profile = {0};
    BD_TRY(nd_profile_take(&profile, err));
    return bd_profile_write(&profile, request->reply, err);
}

static bd_status read_change(const cJSON *message, nd_profiler_mode *mode, bool *resets, bd_error *err)
{
    BD_JSON_EACH (item, message) {
        if (strcmp(item->string, "mode") == 0) {
            if (!cJSON_IsString(item))
                return bd_fail(err, BD_INVALID, "expected a string for \"mode\"");
            BD_TRY(bd_profile_parse_mode(item->valuestring, mode, err));
        } else if (strcmp(item->string, "reset") == 0) {
            if (!cJSON_IsBool(item))
                return bd_fail(err, BD_INVALID, "expected true or false for \"reset\"");
            *resets = cJSON_IsTrue(item);
        } else {
            return bd_fail(err, BD_INVALID, "expected \"mode\" or \"reset\", but got \"%.128s\"",
                           item->string);
        }
    }
    return BD_OK;
}

bd_status bd_post_profile(const bd_control_request *request, bd_error *err)
{
    BD_AUTO(cJSON) message = NULL;
    BD_TRY(bd_document_read(request->body, &message, err));
    nd_profiler_mode mode = nd_profiler_get_mode();
    bool resets = false;
    BD_TRY(read_change(message, &mode, &resets, err));

    nd_profiler_set_mode(mode);
    if (resets)
        nd_profiler_reset();
    return bd_get_profile(request, err);
}
