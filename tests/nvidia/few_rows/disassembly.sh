#!/bin/sh
# ptxas 13.0 gives some copies with a cache policy an odd descriptor register, which the GPU refuses to execute and a
# PTX simulator cannot see.
set -eu
[ -s build/gpu/sm_90/few_rows.cubin ] || { echo "skipped: the build left sm_90 out" && exit 77; }
command -v nvdisasm >/dev/null || { echo "skipped: nvdisasm is not installed" && exit 77; }
for family in few_rows sm_90; do
  code=$(nvdisasm -c build/gpu/sm_90/$family.cubin)
  printf '%s\n' "$code" | grep -q 'LDGSTS.*desc\['
  if printf '%s\n' "$code" | grep -E 'desc\[UR[0-9]*[13579]\]'; then exit 1; fi
done
