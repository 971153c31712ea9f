# shellcheck shell=bash disable=SC2034
# The start of each script that takes SOURCE BUILD: it then works in a folder of its own.
set -euxo pipefail
source=$1
build=$2
folder=$(mktemp -d)
trap 'chmod -R u+w "$folder" && rm -rf "$folder"' EXIT
cd "$folder" || exit

# CMake's arguments for a machine that lacks the lab's libraries.
without_lab=()
for package in Boost CLI11 CURL GTest ICU MPI OpenSSL tomlplusplus ZLIB; do
  without_lab+=("-DCMAKE_DISABLE_FIND_PACKAGE_$package=ON")
done

gives_the_checkouts_verdict() {
  "$build/gyre" study verdict d002 >"$folder/expected"
  "$1" study verdict d002 | diff "$folder/expected" -
}

# The engine takes minutes to compile, so a second build of it takes the objects of the first.
reuse_objects="bash;$source/tests/install/reuse_object.sh;$build"
