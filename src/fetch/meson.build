# libcurl is loaded on demand, so only its headers are needed here.
curl_headers = dependency('libcurl', version: '>=7.85').partial_dependency(compile_args: true, includes: true)
fetch_deps = [model_dep, json_dep, dependency('libcrypto'), dependency('dl')]
fetch_lib = static_library(
  'fetch',
  files(
    'address.c',
    'blob.c',
    'cache.c',
    'choice.c',
    'client.c',
    'copy.c',
    'environment.c',
    'faults.c',
    'libcurl.c',
    'progress.c',
    'pull.c',
    'reply.c',
  ),
  c_args: version_args + small,
  dependencies: [fetch_deps, curl_headers],
  override_options: strict,
)
fetch_dep = declare_dependency(link_with: fetch_lib, dependencies: fetch_deps)
