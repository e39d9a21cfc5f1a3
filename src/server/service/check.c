#include "server/service/check.h"

bd_status bd_service_check_models(const bd_service *service, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {.is_quiet = true};
    BD_TRY(bd_catalog_scan(&catalog, service->config, err));
    bd_census census = bd_repository_census(&service->repository);
    size_t skipped = census.skipped + catalog.skipped_count, all = census.serving + census.down + skipped;
    if (census.down && skipped)
        return bd_fail(err, BD_INVALID, "%zu of %zu models failed to load, and %zu would be skipped",
                       census.down, all, skipped);
    if (census.down)
        return bd_fail(err, BD_INVALID, "%zu of %zu models failed to load", census.down, all);
    if (skipped)
        return bd_fail(err, BD_INVALID, "%zu of %zu models would be skipped", skipped, all);
    if (catalog.empty_repository)
        return bd_fail(
            err, BD_NOT_FOUND,
            "%s: it holds no model; expected NAME.onnx, NAME/model.onnx or NAME/VERSION/model.onnx",
            catalog.empty_repository);
    return BD_OK;
}
