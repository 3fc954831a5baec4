#!/bin/sh
# usage: simulated.sh COMMAND...
# Runs a test on the simulated gfx950, or skips it where the build left that target out. A bank conflict fails it.
set -eu
tests/needs gfx950
export FP4_SIM_BANK_CONFLICTS=0
exec tests/simulate gfx950 "$@"
