# sm_80 rounds to E2M1 in float arithmetic, and sm_100 and sm_120 with their own conversion.
foreach(target sm_80 sm_90 sm_100 sm_120)
  fp4_test(utility.${target} "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/harness" --device cuda
           --op quantize,relayout,route,sum --cases 12 --seed 31)
endforeach()
