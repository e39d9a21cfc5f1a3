#!/bin/sh
# ask.sh FILE [HOST:PORT]: sends an image file to read_digit, as a binary tensor behind a JSON header.
set -eu
size=$(wc -c <"$1")
header='{"inputs":[{"name":"file","datatype":"UINT8","shape":['$size'],"parameters":{"binary_data_size":'$size'}}]}'
printf %s "$header" | cat - "$1" |
    curl --silent --show-error --data-binary @- -H "Inference-Header-Content-Length: ${#header}" \
        "${2:-127.0.0.1:8000}/v2/models/read_digit/infer"
