#!/bin/sh
# The simulator computes the right result from the B200 kernels in ../shared/calibration/sm100, and flags the racy one.
set -eu
sources=../shared/calibration/sm100
PTXAS=
# shellcheck source=/dev/null
. build/config/sm_100
tests/needs sm_100 $sources
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export FP4_SIM_CUBINS="$folder"
# What those kernels assume, by their README.
assumed=tensor-base,tensor-fence,proxy-fence,mma-then-copy

run() { # NAME WAIVERS TILE_COLUMNS STAGES CLUSTER K
  stem=$folder/$1
  if [ ! -f "$stem.cubin" ]; then
    sed 's/^.version 9.0/.version 8.8/' "$sources/dual_gemm_$1.ptx" >"$stem.ptx" # for ptxas 12.9
    "$PTXAS" -O0 -arch=sm_100a "$stem.ptx" -o "$stem.cubin"
  fi
  entry=$(sed -n 's/^.visible .entry \(.*\)($/\1/p' "$stem.ptx")
  waivers=$2
  shift 2
  FP4_SIM_WAIVE=$waivers tests/simulate sm_100 "${FP4_BUILD:-build}/tests/sim/cuda/checks/calibration" \
    "$stem.cubin" "$entry" "$@"
}

refused() { # EXPECTED RUN_ARGUMENTS...
  expected=$1
  shift
  if run "$@" >"$folder/output" 2>&1 || ! grep -E "$expected" "$folder/output"; then
    cat "$folder/output"
    echo "$* did not fail with '$expected'"
    exit 1
  fi
}

FP4_SIM_SEED=0 run n64_s5_tanh $assumed 64 5 1 2816
FP4_SIM_SEED=1 run n128_s4_tanh $assumed 128 4 1 2816
FP4_SIM_SEED=2 run n128_s4_exp2 $assumed 128 4 1 2816
FP4_SIM_SEED=3 run n64_s5_cluster2_racy $assumed 64 5 2 1280
refused 'multicast.*race.*tcgen05.mma.*rank 1|arrivals at an mbarrier' n64_s5_cluster2_racy $assumed 64 5 2 2816

# Each assumption is caught when it is not waived.
refused 'not allocated' n64_s5_tanh tensor-fence,proxy-fence,mma-then-copy 64 5 1 512
refused 'tcgen05.dealloc.*(race|tcgen05.fence)' n64_s5_tanh tensor-base,proxy-fence,mma-then-copy 64 5 1 512
refused 'missing fence.proxy.async' n64_s5_tanh tensor-base,tensor-fence,mma-then-copy 64 5 1 512
refused 'tcgen05.cp.*race.*tcgen05.mma' n64_s5_tanh tensor-base,tensor-fence,proxy-fence 64 5 1 512
