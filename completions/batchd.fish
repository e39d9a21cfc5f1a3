# Commands and options come from batchd's own --help, and the build fills in the keys.

function __batchd_options
    batchd (commandline -opc)[2] --help 2>/dev/null |
        string replace -rf '^ +(?:-., )?(--[a-z-]+)(?: [A-Z]\S*)? *' '$1\t'
end

complete -c batchd -n __fish_use_subcommand -f \
    -a '(batchd --help | string replace -rf "^  ([a-z]+) +" \'$1\t\')'
complete -c batchd -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)' -a '(__batchd_options)'
complete -c batchd -n '__fish_seen_subcommand_from serve check' -l set -x -a '(printf "%s=\n" @KEYS@)'
