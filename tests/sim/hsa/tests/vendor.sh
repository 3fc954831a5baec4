#!/bin/sh
# Holds the loader to the real HSA runtime (Debian's libhsa-runtime-dev): its headers, and its answer without a GPU.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if ! echo '#include <hsa/hsa_ext_amd.h>' | cc -E - >/dev/null 2>&1; then
  echo "skipped: the HSA runtime's headers (libhsa-runtime-dev) are not installed"
  exit 77
fi
cc -std=c11 -Werror -I. tests/sim/hsa/tests/declarations.c -o "$work/ours"
cc -std=c11 -Werror -I. -DVENDOR tests/sim/hsa/tests/declarations.c -o "$work/theirs"
"$work/ours" >"$work/ours.txt"
"$work/theirs" | diff "$work/ours.txt" -
echo "every prototype and $(wc -l <"$work/ours.txt") values, sizes and offsets are the vendor's"

if [ -e /dev/kfd ]; then
  echo "this machine has an AMD GPU, so the error for having none is not tried"
  exit
fi
# This message comes only after every function was found in the real library.
if "$FP4_BUILD/fp4run" info --device hsa >"$work/said" 2>&1; then
  echo "fp4run opened an HSA device on a machine that has none"
  exit 1
fi
cat "$work/said"
grep -q 'the HSA runtime finds no AMD GPU' "$work/said"
