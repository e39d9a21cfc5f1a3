# shellcheck shell=bash
# Commands and options come from batchd's own --help, and the build fills in the keys.

_batchd_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_batchd() {
    # shellcheck disable=SC2034 # bash-completion's functions use them all
    local cur prev words cword split
    _init_completion -s -n : || return

    if ((cword == 1)); then
        _batchd_offer "--help --version $("$1" --help 2>/dev/null | sed -n 's/^  \([a-z]\+\) .*/\1/p')"
        return
    fi
    local options
    options=$("$1" "${words[1]}" --help 2>/dev/null | grep -E '^ +(-., )?--')
    if [[ $prev == --set ]]; then
        compopt -o nospace
        mapfile -t COMPREPLY < <(compgen -W '@KEYS@' -S = -- "$cur")
    elif [[ $prev == -* && $options =~ " $prev"(, --[a-z-]+)?" "([A-Z]+) ]]; then
        [[ ${BASH_REMATCH[2]} != FILE ]] || _filedir
    elif [[ $cur == -* ]]; then
        _batchd_offer "$(grep -oE '^ +(-., )?--[a-z-]+' <<<"$options" | sed 's/.* //')"
    elif [[ ${words[1]} != bench && ${words[1]} != top ]]; then
        _filedir '@(onnx|json)'
    fi
}

complete -F _batchd batchd
