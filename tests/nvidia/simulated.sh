#!/bin/sh
# usage: simulated.sh TARGET COMMAND...
# Runs a test on a simulated NVIDIA GPU, or skips it where the build left that GPU's target out.
set -eu
tests/needs "$1"
exec tests/simulate "$@"
