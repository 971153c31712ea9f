#!/bin/sh
# Starts the program of this script's name in bin/: on the host's C library, or on the bundle's if that fails.
here=$(dirname "$0")
program=$here/bin/$(basename "$0")
if "$here/bin/gyre" --version >/dev/null 2>&1; then exec "$program" "$@"; fi
exec "$here/glibc/ld.so" --library-path "$here/glibc:$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$program" "$@"
