#!/bin/sh
# Runs the directed, matrix and compiled cases, and requires every opcode of the simulator to appear in one of them.
set -eu
built=${FP4_BUILD:-build}/tests/sim/hsa
"$built/tests/lanes" directed
"$built/tests/matrix"
"$built/tests/lanes" compiled

for cases in directed matrix compiled; do
  "$built/inspect" list "$built/tests/$cases.hsaco"
done | cut -d ' ' -f 2 | sort -u >"$built/tests/tested.txt"
untested=$("$built/inspect" opcodes | cut -d ' ' -f 1 | sort -u | comm -23 - "$built/tests/tested.txt")
if [ -n "$untested" ]; then
  printf 'these opcodes need a case in directed.def:\n%s\n' "$untested"
  exit 1
fi
echo "all $(wc -l <"$built/tests/tested.txt") opcodes have a case"
