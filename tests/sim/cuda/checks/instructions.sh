#!/bin/sh
# Every case of instructions.ptx.m4 gives the bits that an H100 gave. After changing a case, record the file again by
# running the same program on one.
set -eu
stem=build/gpu/sim_checks/instructions
tests/needs sm_90
tests/simulate sm_90 "${FP4_BUILD:-build}/tests/sim/cuda/checks/instructions" $stem.cubin $stem.ptx |
  diff tests/sim/cuda/checks/instructions.h100 -
