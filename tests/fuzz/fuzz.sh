#!/usr/bin/env bash
# Fuzzes each parser, or those named, for that many seconds:  tests/fuzz/fuzz.sh SECONDS [PARSER...]
#
# It needs the packages clang-22, libclang-rt-22-dev and libomp-22-dev. build/fuzz/parsers/PARSER keeps the log,
# any input that found a fault, and the corpus, from which the next call goes on.
set -euo pipefail

seconds=${1:?give the seconds for each parser}
parsers=("${@:2}")
((${#parsers[@]} > 0)) || parsers=(safetensors tokens idx cifar bpe study run)
cd "$(dirname "$0")/../.."
build=$PWD/build/fuzz
cmake --preset fuzz >/dev/null
cmake --build "$build" --target fuzzer

scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT
export OMP_NUM_THREADS=1 ASAN_OPTIONS=malloc_context_size=2
status=0
for parser in "${parsers[@]}"; do
  kept=$build/parsers/$parser
  mkdir -p "$kept/corpus" "$scratch/$parser"
  cd "$scratch/$parser"
  if GYRE_PARSER=$parser "$build/fuzzer" -max_total_time="$seconds" -max_len=10000 -timeout=20 \
    -malloc_limit_mb=128 -artifact_prefix="$kept/" "$kept/corpus" seeds 2>"$kept/log"; then
    echo "$parser: $(tail -n 1 "$kept/log")"
  else
    echo "$parser: a fault; see $kept/log"
    status=1
  fi
done
exit $status
