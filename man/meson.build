python = find_program('python3')
fill_template = [python, files('generate.py'), files('../docs/configuration.md'), '@INPUT@']

config_page = custom_target(
  input: 'batchd.conf.5.scd',
  output: 'batchd.conf.5.filled',
  command: fill_template,
  capture: true,
)
scdoc = find_program('scdoc')
foreach name, source : {'batchd.1': 'batchd.1.scd', 'batchd.conf.5': config_page}
  custom_target(
    input: source,
    output: name,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + name.split('.')[-1],
  )
endforeach
