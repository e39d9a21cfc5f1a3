server_sources += files('collector.c', 'otlp.c', 'parent.c', 'tracer.c')
server_private_deps += curl_headers
