unit_folder = 'lib/systemd/system'

# The unit is written for a prefix of /usr.
custom_target(
  input: 'batchd.service',
  output: 'batchd.service',
  command: [
    'sed',
    '-e', 's|/usr/bin/batchd|@0@|'.format(get_option('prefix') / get_option('bindir') / 'batchd'),
    '-e', 's|/etc/batchd/batchd.conf|@0@|'.format(config_path),
    '@INPUT@',
  ],
  capture: true,
  install: true,
  install_dir: unit_folder,
)
install_data('batchd.socket', install_dir: unit_folder)
install_data('batchd.sysusers', rename: 'batchd.conf', install_dir: 'lib/sysusers.d')
install_data('gpu.conf', install_dir: get_option('datadir') / 'batchd')
