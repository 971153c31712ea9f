#!/usr/bin/env bash
# reuse_object.sh BUILD COMPILER ARGS: a compiler launcher that copies an object of Gyre's from BUILD, if it is there.
set -euo pipefail
build=$1
shift
for ((i = 1; i < $#; ++i)); do
  [[ ${!i} == -o ]] && object=${*:i+1:1}
done
own='/((core|kernels|autograd|models|optim)(/python)?/CMakeFiles/.+)'
[[ $PWD/$object =~ $own && -f $build/${BASH_REMATCH[1]} ]] || exec "$@"
cp "$build/${BASH_REMATCH[1]}" "$object"
