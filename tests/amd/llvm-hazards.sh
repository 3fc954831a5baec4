#!/bin/sh
set -eu
LLVM_MC=''
# shellcheck source=/dev/null
. build/config/gfx950
llc=$(dirname "$LLVM_MC")/$(basename "$LLVM_MC" | sed 's/llvm-mc/llc/')
tests/needs gfx950 python3 "$llc"
exec python3 tests/amd/llvm_hazards.py build/gpu/gfx950/kernels.s "$LLVM_MC" "$llc"
