foreach(target sm_80 sm_90 sm_100 sm_120)
  fp4_test(${target}.globals "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/globals" cuda)
  fp4_test(${target}.defaults "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/defaults" cuda)
  fp4_test(${target}.rounding "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/rounding" cuda)
  fp4_test(${target}.layers "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/harness" --device cuda
           --op layer --cases 12 --max-work 1e6 --seed 32)
endforeach()
fp4_test(sm_90.scenarios "${ROOT}/tests/nvidia/simulated.sh" sm_90 "${OUT}/tests/core/scenarios" cuda small)

foreach(target ${NVIDIA_TARGETS})
  fp4_test(${target}.descriptors "${ROOT}/tests/nvidia/descriptors.sh" ${target})
endforeach()
