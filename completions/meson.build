foreach source, place : {
  'batchd.bash': 'bash-completion/completions/batchd',
  'batchd.fish': 'fish/vendor_completions.d/batchd.fish',
  'batchd.zsh': 'zsh/site-functions/_batchd',
}
  custom_target(
    input: source,
    output: fs.name(place),
    command: fill_template,
    capture: true,
    install: true,
    install_dir: get_option('datadir') / fs.parent(place),
  )
endforeach
