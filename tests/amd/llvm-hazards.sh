#!/bin/sh
set -eu
[ -s build/gpu/gfx950/kernels.hsaco ] || { echo "skipped: the build left gfx950 out" && exit 77; }
command -v python3 >/dev/null || { echo "skipped: Python is absent" && exit 77; }
exec python3 tests/amd/llvm_hazards.py build/gpu/gfx950/kernels.s
