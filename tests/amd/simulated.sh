#!/bin/sh
# usage: simulated.sh COMMAND...
# Runs a test on the simulated gfx950, or skips it where the build left that target out.
set -eu
[ -s build/gpu/gfx950/kernels.hsaco ] || { echo "skipped: the build left gfx950 out" && exit 77; }
exec tests/simulate gfx950 "$@"
