#!/usr/bin/env bash
# Another project finds the installed libraries after a move, and needs the lab's only when it asks for the lab.
# shellcheck source=tests/install/setup.sh
source "$(dirname "$0")/setup.sh"

cmake --install "$build" --prefix first >/dev/null
mv first "moved tree"
if grep -rF -e "$source" -e "$build" -e "$folder" --include='*.cmake' "moved tree"; then exit 1; fi
configure() { cmake -S "$source/tests/install/consumer" -DCMAKE_PREFIX_PATH="$folder/moved tree" "$@"; }

configure -B engine "${without_lab[@]}" -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON
cmake --build engine
engine/own_model

if configure -B lacking -DWITH_LAB=ON "${without_lab[@]}"; then exit 1; fi
configure -B lab -DWITH_LAB=ON
cmake --build lab --target own_run
lab/own_run
[[ -s own/checkpoint.safetensors ]]

# No installed header includes one that was left out.
cd "moved tree/include/gyre"
grep -rhoP '^#include "\K[^"]+' . | sort -u | xargs ls >/dev/null
