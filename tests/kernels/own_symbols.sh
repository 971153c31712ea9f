#!/usr/bin/env bash
# own_symbols.sh ISA OBJECT: the object defines no symbol outside gyre::kernels::ISA, and has no constructor.
#
# The linker keeps one copy of a weak symbol for the whole program, and constructors run on every CPU. Either
# could bring this instruction set to a CPU that lacks it.
set -euo pipefail
symbols=$(nm --defined-only --extern-only "$2")
own="4gyre7kernels${#1}$1" # As it is mangled. A template's instance over such a type is the set's own too.
grep -q "${own}7backendE" <<<"$symbols"
if grep -v -e "$own" -e DW.ref.__gxx_personality <<<"$symbols" | c++filt | grep .; then exit 1; fi
if nm "$2" | grep _GLOBAL__sub_I; then exit 1; fi
