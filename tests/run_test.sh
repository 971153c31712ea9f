#!/usr/bin/env bash
# run_test.sh RUN: ./run on a stand-in project, with stand-ins for the package tools, in a path with spaces.
set -euxo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
unset GYRE_CMAKE_ARGS

mkdir tools "a b"
cp "$1" "a b/run"
cat >"a b/CMakeLists.txt" <<'END'
cmake_minimum_required(VERSION 4.4)
project(stand_in CXX)
add_executable(gyre main.cpp)
add_executable(unwanted missing_main.cpp)
END
touch "a b/missing_main.cpp"
echo '#include <cstdio>
int main(int count, char** words) { while (*++words) std::printf("[%s]", *words); return count > 3; }' >"a b/main.cpp"
tool() { printf '#!/bin/sh\n%s\n' "$2" >"tools/$1" && chmod +x "tools/$1"; }
tool pkg-config 'case "$*" in *fmt) false ;; esac'
tool apt-get "echo \"\$*\" | tee -a '$folder/apt'"
tool sudo '"$@"'
PATH=$folder/tools:$PATH

# Two at once install and build once, and print only what the program does.
"a b/run" >first &
second=$("a b/run" "x y" "")
wait $!
[[ $(<first) == '[demo]' && $second == '[x y][]' ]]
[[ $(grep -c 'install.*libfmt-dev' apt) == 1 ]]

# With nothing stale it is silent, and the exit status is the program's.
status=0
output=$("a b/run" 1 2 3 2>&1) || status=$?
[[ $status == 1 && $output == '[1][2][3]' ]]

# A copy builds its own source, and a failed build runs no earlier program.
cp -a "a b" copy
echo '#error planted' >copy/main.cpp
if copy/run >output 2>errors; then exit 1; fi
[[ ! -s output ]]
grep planted errors
