model_sources += files('safetensors.c', 'safetensors_header.c')
