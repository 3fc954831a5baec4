set(loader "${OUT}/tests/nvidia/loader/loader")

foreach(scenario no_gpu unknown_gpu left_out_target failed_capability_query no_current_context
                 callers_context resolver two_threads mps_client own_graphs own_modules)
  fp4_test(nvidia.loader.${scenario} "${ROOT}/tests/simulate" sm_90 "${loader}" ${scenario})
endforeach()

fp4_test(nvidia.loader.real_limits "${ROOT}/tests/simulate" sm_89 "${loader}" real_limits)
fp4_test(nvidia.loader.family_cubins "${ROOT}/tests/simulate" sm_103 "${loader}" family_cubins)
fp4_test(nvidia.loader.small_strided_tensors "${ROOT}/tests/simulate" sm_100 "${loader}" small_strided_tensors)

# The SM count, and shared memory per SM and per block.
foreach(attribute 16 81 97)
  fp4_test(nvidia.loader.failed_query_${attribute}
           env FP4_SIM_FAIL_ATTRIBUTE=${attribute} "${ROOT}/tests/simulate" sm_90 "${loader}" failed_query)
endforeach()

foreach(target sm_80 sm_90 sm_100 sm_120)
  fp4_test(nvidia.loader.first_call_captured_${target} "${ROOT}/tests/simulate" ${target} "${loader}" first_call_captured)
endforeach()

foreach(target sm_90 sm_100 sm_120)
  fp4_test(nvidia.loader.partition_${target} "${ROOT}/tests/nvidia/simulated.sh" ${target}
           "${OUT}/tests/nvidia/loader/partition" small)
endforeach()
fp4_test(nvidia.loader.absent_driver "${ROOT}/tests/nvidia/loader/absent_driver.sh")

foreach(target ${NVIDIA_TARGETS})
  fp4_test(nvidia.loader.driver_floor_${target} "${ROOT}/tests/nvidia/loader/driver_floor.sh" ${target})
endforeach()
