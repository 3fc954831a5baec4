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

fp4_test(sm_120.far_rows "${simulated}" sm_121 "${OUT}/tests/nvidia/portable/far_rows" sm120_ 65)
foreach(target sm_120 sm_121)
  fp4_test(sm_120.choice.${target} "${simulated}" ${target} "${OUT}/tests/nvidia/sm_120/choice"
           build/gpu/sm_120/sm_120.ptx)
endforeach()
