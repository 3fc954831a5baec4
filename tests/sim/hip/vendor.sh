#!/bin/sh
# Holds the loader and the stand-in to the headers of HIP 7: ROCm's, or the copy in Triton's wheel.
set -eu
triton=$(python3 -c 'import importlib.util as u; print(u.find_spec("triton").submodule_search_locations[0])' 2>/dev/null || true)
for headers in /opt/rocm/include "$triton/backends/amd/include" ''; do
  [ ! -f "$headers/hip/hip_runtime_api.h" ] || break
done
if [ -z "$headers" ]; then
  echo "skipped: HIP's headers, which come with ROCm or Triton, are not installed"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc -std=c11 -Werror -I. tests/sim/hip/declarations.c -o "$work/ours"
cc -std=c11 -Werror -I. -isystem "$headers" -DVENDOR -D__HIP_PLATFORM_AMD__ tests/sim/hip/declarations.c -o "$work/theirs"
"$work/ours" >"$work/ours.txt"
"$work/theirs" | diff "$work/ours.txt" -
echo "every prototype and $(wc -l <"$work/ours.txt") values, sizes and offsets are those of $headers"
