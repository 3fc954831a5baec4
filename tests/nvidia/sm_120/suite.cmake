set(simulated "${ROOT}/tests/nvidia/simulated.sh")

function(sm120_harness name target schedule)
  fp4_test(sm_120.${name} env FP4_SIM_SEED=${schedule} ${sms} "${simulated}" ${target} "${OUT}/tests/core/harness"
           --device cuda --kernel sm120_ --seed 30${schedule} ${ARGN})
endfunction()

sm120_harness(random.sm_120 sm_120 0 --cases 15 --max-work 1e6)
sm120_harness(random.sm_121 sm_121 1 --cases 10 --max-work 1e6)
sm120_harness(parts sm_120 4 --op gemm,gated,batched,moe --cases 4 --shape 21,38,3104)
# On one SM, K stays whole. Every stage buffer and both scale panels are reused, and K ends inside a stage.
set(sms FP4_SIM_SMS=1)
sm120_harness(deep.dense sm_120 2 --op gated,moe --cases 2 --shape 40,24,2880 --align dense)
sm120_harness(deep.odd sm_121 3 --op gemm --cases 1 --shape 9,24,2208 --align odd)
unset(sms)

# On two SMs a persistent block takes many tiles, and reuses its stages and records.
set(sms FP4_SIM_SMS=2)
sm120_harness(tma.many_tiles sm_120 5 --kernel sm120_tma --op gemm,gated,moe --cases 3 --shape 300,200,576)
sm120_harness(tma.groups sm_121 6 --kernel sm120_tma --op grouped,moe --cases 20 --max-work 1e6)
sm120_harness(tma.past_4_gib sm_120 7 --kernel sm120_tma --cases 4 --max-work 1e6 --align far)
unset(sms)

# Each fault is an edit of the expanded PTX, and the complaint that it must draw.
function(sm120_tma_fault name edit expected)
  fp4_test(sm_120.fault.${name} env FP4_SIM_SMS=2 "${ROOT}/tests/sim/cuda/plant" sm_120 sm_120_tma "${edit}" "${expected}"
           "${OUT}/tests/core/harness" --device cuda --kernel sm120_tma_plain --op gemm --cases 3 --shape 140,40,1344)
endfunction()
sm120_tma_fault(no_wait_for_loads [=[s/mbarrier.try_wait.*\[barriers \+ 0\], parity/setp.eq.u32 wait_over, 0, 0/]=]
                "unwritten|race")
sm120_tma_fault(stage_reused [=[s/mbarrier.try_wait.*\[barriers \+ 64\], parity/setp.eq.u32 wait_over, 0, 0/]=]
                "race|arrivals")
sm120_tma_fault(no_proxy_fence "/fence.proxy.async/d" "missing fence.proxy.async")

foreach(kernels nvfp4 mxfp4 tma_plain)
  fp4_test(sm_120.far_rows.${kernels} "${simulated}" sm_121 "${OUT}/tests/nvidia/portable/far_rows" sm120_${kernels} 65)
endforeach()
foreach(target sm_120 sm_121)
  fp4_test(sm_120.choice.${target} "${simulated}" ${target} "${OUT}/tests/nvidia/sm_120/choice"
           build/gpu/sm_120/sm_120.ptx build/gpu/sm_120/sm_120_tma.ptx)
endforeach()
fp4_test(sm_120.published "${OUT}/tests/nvidia/sm_120/published")
