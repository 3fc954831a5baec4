#!/bin/sh
# The harness catches each fault of harness/planted.c, and the command that it prints repeats the failure.
set -eu
harness="$FP4_BUILD/tests/core/harness-planted"
run() {
  case $1 in
  layer-*) kernel=default operations=layer ;;
  *) kernel=cpu_reference operations=gemm,gated ;;
  esac
  FP4_PLANT=$1 "$harness" --device cpu --kernel $kernel --op $operations --cases "$2" --max-work 1e5 --repeat 2
}

run none 100
run layer-none 30
for fault in last-row small-error no-bias no-limit wrong-rule overrun underrun input hidden-nan unsteady \
  no-addend no-row-globals no-epsilon no-derived-scale varying \
  layer-small-error layer-quantized-error layer-no-groups layer-no-choice-bias; do
  if report=$(run $fault 1000); then
    echo "missed: $fault"
    exit 1
  fi
  verdict=$(printf '%s\n' "$report" | grep -m1 '^FAIL')
  options=$(printf '%s\n' "$report" | sed -n 's/^  repeat: .*\(--device\)/\1/p' | head -n 1)
  # shellcheck disable=SC2086
  FP4_PLANT=$fault "$harness" $options | grep -q '^FAIL' || { echo "did not repeat: $fault" && exit 1; }
  echo "$fault: $verdict"
done
