set(simulated "${ROOT}/tests/nvidia/simulated.sh")

function(portable_harness name target schedule)
  fp4_test(portable.${name} env FP4_SIM_SEED=${schedule} ${sms} "${simulated}" ${target} "${OUT}/tests/core/harness"
           --device cuda --seed 20${schedule} ${ARGN})
endfunction()

portable_harness(random.sm_80 sm_80 0 --kernel portable_ --cases 15 --max-work 1e6)
portable_harness(random.sm_87 sm_87 1 --kernel portable_ --cases 5 --max-work 1e6)
# Blackwell expands f16 with its own conversion.
portable_harness(random.sm_100 sm_100 2 --kernel portable_f16_ --cases 10 --max-work 1e6)
# With 99 KiB of shared memory most tiles give up stages.
portable_harness(listed.sm_89 sm_89 9 --kernel portable_ --cases 5 --max-work 1e6)
portable_harness(chosen.sm_89 sm_89 3 --kernel default --op gemm,gated,grouped,moe --cases 4)
# K in parts, in every layout and with every finish; more parts than the second kernel loads at once.
portable_harness(parts sm_80 10 --kernel portable_ --op gemm,gated,batched,moe --cases 4 --shape 21,38,1568)
portable_harness(parts.many sm_120 11 --kernel portable_bf16_32x --op gemm,gated --cases 3 --shape 5,134,4160 --repeat 2)
# Two SMs take whole tiles, and share the last one's K.
set(sms FP4_SIM_SMS=2)
portable_harness(parts.last_wave sm_80 12 --kernel _32x128 --op gemm,gated --cases 4 --shape 21,290,4160)
# On one SM, K stays whole. Every stage buffer and both scale panels are reused, by direct copies and by pieces.
set(sms FP4_SIM_SMS=1)
portable_harness(shallow sm_86 8 --kernel _64x128 --op gemm,gated --cases 4 --shape 70,24,1216 --align dense)
portable_harness(deep.dense sm_80 4 --kernel portable_ --op gated --cases 1 --shape 40,24,2880 --align dense)
portable_harness(deep.vectors sm_80 13 --kernel portable_ --op gemm --cases 2 --shape 27,24,2560 --align dense)
# A block walks through several column tiles of its expert.
portable_harness(walks sm_86 14 --kernel portable_bf16_16x --op moe --cases 6 --shape 70,1100,96)
portable_harness(deep.odd sm_80 5 --kernel portable_ --op gemm --cases 1 --shape 9,24,2208 --align odd)
unset(sms)
# More token tiles than one band holds.
portable_harness(bands sm_80 6 --kernel portable_f16_32x64 --op gemm,batched,moe --cases 3 --shape 600,70,32)
portable_harness(many_parts sm_80 7 --kernel portable_bf16_32x64 --op grouped,moe --cases 40 --max-work 1e6)

fp4_test(portable.far_rows "${simulated}" sm_90 "${OUT}/tests/nvidia/portable/far_rows" portable_ 65)
fp4_test(portable.far_rows.direct "${simulated}" sm_80 "${OUT}/tests/nvidia/portable/far_rows" portable_ 20)
fp4_test(portable.choice "${OUT}/tests/nvidia/portable/choice")
fp4_test(portable.filling "${OUT}/tests/nvidia/portable/filling")
