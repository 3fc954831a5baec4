#!/bin/sh
# usage: simulate.sh TARGET COMMAND...
# tests/simulate, or a skip where the target is left out of the build.
if [ ! -s "build/gpu/$1/sm_100.cubin" ]; then
  echo "skipped: $1 is left out of the build"
  exit 77
fi
exec tests/simulate "$@"
