bench_sources = files(
  'client.c',
  'command.c',
  'fetch.c',
  'latency.c',
  'messages.c',
  'report.c',
  'traffic.c',
)
