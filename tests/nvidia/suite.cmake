foreach(target sm_80 sm_90 sm_100 sm_120)
  fp4_test(${target}.globals "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/globals" cuda)
  fp4_test(${target}.defaults "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/defaults" cuda)
  fp4_test(${target}.rounding "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/tests/core/rounding" cuda)
endforeach()

foreach(target ${NVIDIA_TARGETS})
  fp4_test(${target}.descriptors "${ROOT}/tests/nvidia/descriptors.sh" ${target})
endforeach()
