#!/usr/bin/env bash
# Makes build/gyre-bundle.tar.gz, for a GPU host with no network and none of Gyre's libraries. It needs nvcc
# here, and no GPU. Arguments go to CMake, in place of -DGYRE_CUDA_ALL=ON.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
build=$root/build/for-bundle
bundle=$build/gyre-bundle
archive=$root/build/gyre-bundle.tar.gz
most_bytes=$((60 << 20))

# An old-style run path also serves the libraries' own dependencies.
cmake -S "$root" -B "$build" -UGYRE_CUDA_ALL -UCMAKE_CUDA_ARCHITECTURES "${@--DGYRE_CUDA_ALL=ON}" \
  -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH="\$ORIGIN/../lib" \
  -DCMAKE_EXE_LINKER_FLAGS="-s -Wl,--disable-new-dtags"
cmake --build "$build" --parallel "$(nproc)" --target gyre test_cuda

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,glibc,bench}
cp "$build/gyre" "$build/tests/test_cuda" "$bundle/bin"
cp "$root"/bench/*.py "$bundle/bench"
cp "$root/LICENSE" "$root/bench/bundle/check.sh" "$bundle"
for program in gyre test_cuda; do cp "$root/bench/bundle/start.sh" "$bundle/$program"; done

# The C library is kept apart, for hosts whose own is too old. NVIDIA's driver also asks for three parts of it.
ldd "$build/gyre" "$build/tests/test_cuda" | grep -oP '/\S+(?= \(0x)' | sort -u | while read -r library; do
  case ${library##*/} in
  ld-linux*) cp "$library" "$bundle/glibc/ld.so" ;;
  libc.so.6) cp "$library" "${library%/*}"/{libdl.so.2,libpthread.so.0,librt.so.1} "$bundle/glibc" ;;
  libm.so.6 | libmvec.so.1 | libresolv.so.2 | libdl.so.2 | libpthread.so.0 | librt.so.1) cp "$library" "$bundle/glibc" ;;
  *) cp "$library" "$bundle/lib" ;;
  esac
done

strip --strip-debug "$bundle"/lib/*
tar -C "$build" -czf "$archive" gyre-bundle
bytes=$(stat --format=%s "$archive")
echo "$archive: $((bytes >> 20)) MiB. On the GPU host: tar xzf gyre-bundle.tar.gz && gyre-bundle/check.sh"
((bytes < most_bytes)) || { echo "that is over $((most_bytes >> 20)) MiB; name fewer architectures" >&2 && exit 1; }
