#!/usr/bin/env bash
# That the machine code of the hot kernels has the instructions that they were written for.
# Usage: sass_test.sh LIBRARY CUOBJDUMP
set -euo pipefail

[[ -x $2 ]] || { echo "needs cuobjdump and nvdisasm" && exit 77; }
listing=$(mktemp)
trap 'rm -f "$listing"' EXIT

# A line for each architecture and kernel: those two, and then every kind of instruction in it.
PATH=$(dirname "$2"):$PATH "$2" -sass "$1" 2>/dev/null | awk '
  $1 == "arch" { arch = $3 }
  $1 == "Function" { printf "\n%s %s", arch, $3; split("", seen) }
  $1 ~ /^\/\*[0-9a-f]+\*\/$/ { op = $2 ~ /^@/ ? $3 : $2; if (!seen[op]++) printf " %s", op }
' | c++filt >"$listing"

# Architectures, kernels, and instructions that each must have or, after a "!", must lack.
status=0
while read -r arch kernel instructions; do
  grep -q "^$arch " "$listing" || continue
  kernels=$(grep -E "^$arch .*$kernel" "$listing") || { echo "$arch: no kernel matches $kernel" && exit 1; }
  for instruction in $instructions; do
    select=-v
    [[ $instruction == '!'* ]] && select=-s
    if wrong=$(grep -E $select " ${instruction#!}" <<<"$kernels"); then
      echo "expected $instruction in: $(cut -c1-200 <<<"$wrong")"
      status=1
    fi
  done
  echo "$kernel: checked $(wc -l <<<"$kernels") for $instructions"
done <<'END'
sm_[0-9a]* attention(_backward)?_kernel<[^,]*BFloat16 HMMA.16816.F32.BF16 LDSM.16.MT88 LDGSTS !STL !LD.E
sm_[0-9a]* attention(_backward)?_kernel<[^,]*float FFMA LDGSTS !HMMA !STL !LD.E
sm_[0-9a]* gemm_kernel<[^,]*BFloat16 HMMA.16816.F32.BF16 LDGSTS LDS.128 !STL
sm_[0-9a]* gemm_kernel<[^,]*float FFMA LDGSTS LDS.128 !HMMA !STL
sm_90a warpgroup_gemm_kernel HGMMA.64x256x16.F32.BF16 UTMALDG.3D USETMAXREG !STL
sm_[0-9a]* polar_kernel HMMA.16816.F32.BF16 FFMA LD.E.128 !STL
sm_[0-9a]* (map|rope|embedding|layer_norm|layer_norm_backward)_kernel<4> LDG.E.128 STG.E.128 !STL !LD.E
sm_[0-9a]* segments_kernel<4> LDG?.E.128 STG.E.128 !STL
END
grep -q '^sm_' "$listing" || { echo "$1 has no machine code" && exit 77; }
exit $status
