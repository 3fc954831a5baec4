#!/bin/sh
# usage: quickstart.sh PROGRAM
# Runs a build of tools/examples/quickstart.c, whose values are exact in NVFP4.
set -eu
printed=$("$1")
[ "$printed" = "$(printf '37 12\n12 11.25')" ] || { echo "$1 printed: $printed" && exit 1; }
