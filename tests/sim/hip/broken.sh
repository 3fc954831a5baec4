#!/bin/sh
# A ROCm library that is there but does not load is an error, and no quiet run on the CPU.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo 'no library' | tee "$scratch/libhsa-runtime64.so.1" >"$scratch/libamdhip64.so.7"

refused() { # DEVICE RUNTIME
  if said=$(LD_LIBRARY_PATH=$scratch "$FP4_BUILD/fp4run" info --device "$1" 2>&1); then
    echo "$1 was opened: $said"
    exit 1
  fi
  echo "$said" | grep "the $2 runtime is there, but does not load"
}

refused hsa HSA
refused hip HIP
[ -e /dev/nvidiactl ] || [ -e /dev/dxg ] || refused auto HSA
