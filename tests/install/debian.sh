#!/usr/bin/env bash
# The package holds a program that works where it is unpacked, and depends on each library that the program loads.
# shellcheck source=tests/install/setup.sh
source "$(dirname "$0")/setup.sh"
type dpkg-shlibdeps file || exit 77

cpack --config "$build/CPackConfig.cmake"
dpkg-deb --extract gyre_*.deb root
gives_the_checkouts_verdict root/usr/bin/gyre
[[ -s root/usr/share/gyre/studies/d002/registration.toml && -s root/usr/include/gyre/core/tensor.hpp ]]

depends=$(dpkg-deb --field gyre_*.deb Depends)
libraries=$(objdump --private-headers root/usr/bin/gyre | awk '$1 == "NEEDED" { print $2 }')
[[ $libraries == *libfmt* ]]
for library in $libraries; do
  # Any of OpenBLAS's builds will do.
  owners=$(dpkg --search "*/$library" | grep -oP '^(libopenblas0|[^:]+)')
  grep -qwF "$owners" <<<"$depends"
done
