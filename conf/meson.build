config_path = get_option('prefix') / get_option('sysconfdir') / 'batchd/batchd.conf'
models_path = get_option('prefix') / get_option('localstatedir') / 'lib/batchd/models'

install_emptydir(models_path)
meson.add_install_script('install.sh', files('batchd.conf'), config_path, models_path)
