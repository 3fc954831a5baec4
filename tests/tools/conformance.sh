#!/bin/sh
# The outside conformance check, on the C back end.
set -eu
[ -f ../shared/conformance/check.py ] || { echo "skipped: ../shared/conformance is absent" && exit 77; }
python3 -c 'import numpy' 2>/dev/null || { echo "skipped: Python or numpy is absent" && exit 77; }
for suite in small defaults layers mixed eight; do
  python3 ../shared/conformance/check.py "$FP4_BUILD/fp4run" --device cpu --size $suite
done
