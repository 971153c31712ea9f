#!/usr/bin/env bash
# parity.sh FOLDER: builds the kernels for Arm in FOLDER, and runs their parity cases under QEMU.
set -euo pipefail
if ! type aarch64-linux-gnu-g++ qemu-aarch64; then
  echo "needs the packages g++-aarch64-linux-gnu and qemu-user"
  exit 77
fi
# The host's flags are for the host's compiler.
CXXFLAGS='' LDFLAGS='' cmake -S "$(dirname "$0")" -B "$1" -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
cmake --build "$1" --target kernel_parity
libraries=$(dirname "$(aarch64-linux-gnu-g++ -print-file-name=libc.so.6)")
GYRE_ISA=neon qemu-aarch64 -L "$libraries/.." "$1/kernel_parity"
