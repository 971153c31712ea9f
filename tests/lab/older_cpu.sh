#!/usr/bin/env bash
# older_cpu.sh GYRE CPU SETS: on that model of CPU under QEMU, the program finds just those instruction sets,
# and computes with the last of them what it computes with that set here.
set -euo pipefail
if ! type qemu-x86_64; then
  echo "needs the package qemu-user"
  exit 77
fi
gyre=$1 emulated=(qemu-x86_64 -cpu "$2" "$1") sets=$3
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
unset GYRE_ISA

status=0
GYRE_ISA=amx "${emulated[@]}" inspect run 2>refusal || status=$?
((status == 2))
grep "it has $sets\$" refusal

"$gyre" train --data copy --copy-lines 16 --layers 1 --heads 2 --width 24 --context 20 --steps 2 --out run
for precision in f32 bf16; do
  sample=(sample run --tokens 24 --temperature 0 --precision "$precision")
  "${emulated[@]}" "${sample[@]}" >there
  GYRE_ISA=${sets##* } "$gyre" "${sample[@]}" | cmp - there
done

# Training calls OpenBLAS, which OPENBLAS_CORETYPE would point at kernels that the emulated CPU may lack.
if [[ ${OPENBLAS_CORETYPE:-$2} == "$2" ]]; then
  "${emulated[@]}" train --config run/config.toml --batch 2 --optimizer dervish --precision auto --json |
    grep "\"precision\": \"f32\", \"isa\": \"${sets##* }\""
fi
