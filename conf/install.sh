#!/bin/sh
# install.sh EXAMPLE PATH MODELS: installs the config, set to serve MODELS, unless there is one already.
set -eu

path=${DESTDIR:-}$2
if [ -e "$path" ]; then
    echo "Keeping $path"
else
    echo "Installing $path"
    sed "s|^# *models = /var/lib/batchd/models|models = $3|" "$1" | install -D -m 644 /dev/stdin "$path"
fi
