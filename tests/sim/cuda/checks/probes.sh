#!/bin/sh
# usage: probes.sh TARGET
# Each probe passes under every seed as written, and is caught with its own message once its fault is switched on.
set -eu
target=$1
stem=build/gpu/sim_checks/probes_$target
tests/needs "$target"

probe() { # SEED KERNEL sound|faulty
  FP4_SIM_SEED=$1 tests/simulate "$target" "${FP4_BUILD:-build}/tests/sim/cuda/checks/probe" "$stem.cubin" "$2" "$3" 2>&1
}

probes=$(sed -n 's|^// probe ||p' "$stem.ptx")
[ -n "$probes" ]
status=0
while read -r name expected; do
  for seed in 0 1 2; do
    if ! probe $seed "$name" sound; then
      echo "FAILED: $name is refused without its fault, under seed $seed"
      status=1
    fi
    if output=$(probe $seed "$name" faulty) || ! echo "$output" | grep -E -q "kernel $name, .*($expected)"; then
      echo "FAILED: $name is not caught with '$expected' under seed $seed: $output"
      status=1
    fi
  done
done <<END
$probes
END
echo "$(echo "$probes" | wc -l) probes"
exit $status
