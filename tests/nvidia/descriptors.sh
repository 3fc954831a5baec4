#!/bin/sh
# usage: descriptors.sh TARGET
# ptxas gives some copies with a cache policy an odd descriptor register, which the GPU refuses to execute and a PTX
# simulator cannot see. The idesc[] of a tcgen05 MMA is a single register, and may be odd.
set -eu
tests/needs "$1" nvdisasm
listing=$(mktemp)
trap 'rm -f "$listing"' EXIT
for family in $(tools/build/targets.sh families "$1"); do
  nvdisasm --print-code --no-dataflow "build/gpu/$1/$family.cubin"
done >"$listing"
grep -q 'LDGSTS.* desc\[' "$listing" || { echo "no copy has a descriptor, so the listing's form has changed" && exit 1; }
! grep -E ' desc\[UR[0-9]*[13579]\]' "$listing"
