core_sources += files('dashboard.c', 'penalty.c', 'record.c', 'snapshot.c')
