#!/bin/sh
# usage: simulated.sh TARGET COMMAND...
# Runs a test on a simulated NVIDIA GPU, or skips it where the build left that GPU's target out.
set -eu
built=$(tools/build/targets.sh target "$1")
[ -s "build/gpu/$built/utility.cubin" ] || { echo "skipped: the build left $built out" && exit 77; }
exec tests/simulate "$@"
