#!/bin/sh
# Drops every s_waitcnt, s_barrier, s_nop or load straight to LDS from each of the library's kernels that has one, and
# requires the simulator to stop the harness for that reason.
set -eu
tests/needs gfx950
listing=$("$FP4_BUILD/tests/sim/hsa/inspect" list build/gpu/gfx950/kernels.hsaco)
harness=$FP4_BUILD/tests/core/harness
caught=0 missed=0

drop() { # INSTRUCTION MESSAGE_PATTERN
  for kernel in $(echo "$listing" | awk -v name="$1" '$2 == name && $3 !~ /_many$/ { print $3 }' | uniq); do
    case $kernel in
    quantize* | relayout*) selection="--op ${kernel%_*} --cases 20" ;;
    add_slices) selection="--kernel stream_mx_16x32 --cases 1 --shape 3,20,4096" ;;
    stage_16) selection="--kernel stream_bf16_nv_16x32 --cases 30 --shape 3,16,2048" ;;
    stage_mxfp8) selection="--kernel tiled_eight_mx_64x128 --cases 30 --shape 3,16,4096" ;;
    stage_*) selection="--kernel stream_${kernel#stage_}_16x32 --cases 30 --shape 3,16,4096" ;;
    find_global) selection="--op quantize --cases 40" ;;
    moe_logits | moe_choose) selection="--op layer --cases 20" ;;
    moe_*) selection="--op ${kernel#moe_} --cases 20" ;;
    *) selection="--kernel $kernel --cases 8" ;;
    esac
    # shellcheck disable=SC2086
    said=$(FP4_SIM_DROP="$kernel $1" tests/simulate gfx950 "$harness" --device hsa $selection 2>&1) || true
    if echo "$said" | grep -Eq "gfx950 simulator: kernel $kernel(_many)?, .*($2)"; then
      caught=$((caught + 1))
    else
      printf 'MISSED: %s without %s:\n%s\n' "$kernel" "$1" "$said"
      missed=$((missed + 1))
    fi
  done
}

drop s_waitcnt 'before an s_waitcnt'
drop s_barrier 'race'
drop s_nop 'wait states'
drop global_load_lds_dwordx4 'no wave has written|before an s_waitcnt'
echo "$caught caught, $missed missed"
[ "$caught" -gt 0 ] && [ "$missed" -eq 0 ]
