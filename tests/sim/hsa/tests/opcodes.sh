#!/bin/sh
# Holds the decoder to LLVM's disassembler: every row of its tables, then every instruction of the library's kernels.
set -eu
LLVM_MC=''
# shellcheck source=/dev/null
. build/config/gfx950
tests/needs gfx950
inspect=$FP4_BUILD/tests/sim/hsa/inspect
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
plain='s/_e32$//; s/_e64$//; s/_sdwa$//; s/_dpp$//; s/_mfma_scale_/_mfma_/'

"$inspect" opcodes >"$work/rows"
cut -d ' ' -f 1 "$work/rows" >"$work/ours"
sed 's/^[^ ]* \(.*\)/[\1]/' "$work/rows" | "$LLVM_MC" -triple=amdgcn -mcpu=gfx950 -disassemble |
  awk '$1 != ".text" { print $1 }' | sed "$plain" | diff - "$work/ours"
echo "$(wc -l <"$work/ours") opcodes have LLVM's names"

objdump=$(dirname "$LLVM_MC")/$(basename "$LLVM_MC" | sed 's/llvm-mc/llvm-objdump/')
tests/needs "$objdump"
"$inspect" list build/gpu/gfx950/kernels.hsaco | cut -d ' ' -f 1,2 | sort -u >"$work/ours"
"$objdump" -d build/gpu/gfx950/kernels.hsaco | sed -n 's|^\t\([a-z0-9_]*\).*// 0*\([0-9A-F]*\):.*|\2 \1|p' |
  sed "$plain" | sort >"$work/theirs"
comm -23 "$work/ours" "$work/theirs" | diff - /dev/null
[ -s "$work/ours" ]
echo "$(wc -l <"$work/ours") instructions of the kernels have LLVM's names and addresses"
