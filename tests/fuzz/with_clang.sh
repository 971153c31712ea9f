#!/usr/bin/env bash
# A launcher for CMake: runs a compiler's command line with clang in that compiler's place.
exec clang++-14 "${@:2}"
