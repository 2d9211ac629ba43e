#!/bin/bash
# Puts the files of `packaging/files` under a folder.
#   stage.sh FOLDER BINARY [NATIVE]    NATIVE runs here, where BINARY is for another architecture
set -euo pipefail
umask 022

readonly folder=$1 binary=$2 native=${3:-$2}
project=$(dirname "$0")/..

while read -r mode destination source; do
    file=$folder/$destination
    case $source in
    @binary) install -D --mode="$mode" "$binary" "$file" ;;
    "-> "*) ln --symbolic --force "${source#-> }" "$file" ;;
    "rebootd "*)
        read -ra arguments <<<"${source#rebootd }"
        "$native" "${arguments[@]}" | install -D --mode="$mode" /dev/stdin "$file"
        ;;
    *) install -D --mode="$mode" "$project/$source" "$file" ;;
    esac
done < <(grep '^[0-7]' "$project/packaging/files")
