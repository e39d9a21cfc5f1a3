core_sources += files('block_cache.c', 'buffer.c', 'meter.c')
