#!/usr/bin/env bash
# Another project builds the libraries from a git URL, without the lab's dependencies, and installs none of them.
# shellcheck source=tests/install/setup.sh
source "$(dirname "$0")/setup.sh"
type git || exit 77

git init --quiet --initial-branch=main origin
cp -r "$source"/{CMakeLists.txt,core,kernels,autograd,models,optim,lab} origin
git -C origin add .
git -C origin -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false commit --quiet --message=Gyre

cmake -S "$source/tests/install/consumer" -B consumer -DGYRE_URL="file://$folder/origin" -DGYRE_CUDA=OFF \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$reuse_objects" "${without_lab[@]}"
cmake --build consumer
consumer/own_model
cmake --install consumer --prefix prefix
[[ ! -e prefix ]]
