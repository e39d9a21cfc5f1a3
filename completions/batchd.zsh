#compdef batchd
# Commands and options come from batchd's own --help, and the build fills in the keys.

local -a offers
if ((CURRENT == 2)); then
    offers=(${(f)"$($words[1] --help 2>/dev/null | sed -n 's/^  \([a-z]\+\) \+/\1:/p')"})
    _describe command offers
elif [[ $words[CURRENT-1] == --set ]] || compset -P --set=; then
    compadd -S = @KEYS@
elif [[ $PREFIX == -* ]]; then
    offers=(${(f)"$($words[1] $words[2] --help 2>/dev/null |
        sed -nE 's/^ +(-., )?(--[a-z-]+)( [A-Z][^ ]*)? */\2:/p')"})
    _describe option offers
else
    _files
fi
