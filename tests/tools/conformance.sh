#!/bin/sh
# The outside conformance check, on the C back end.
set -eu
tests/needs ../shared/conformance python:numpy
for suite in small defaults layers mixed eight; do
  python3 ../shared/conformance/check.py "$FP4_BUILD/fp4run" --device cpu --size $suite
done
