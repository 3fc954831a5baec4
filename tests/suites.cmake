# Read by CTest, with ROOT (the checkout) and OUT (the build folder) set.

# fp4_test(NAME COMMAND...): runs in ROOT with FP4_BUILD naming the build folder. Exit status 77 means skipped.
function(fp4_test name)
  add_test(${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY "${ROOT}" SKIP_RETURN_CODE 77 TIMEOUT 900
                       ENVIRONMENT "FP4_BUILD=${OUT}")
endfunction()

execute_process(COMMAND "${ROOT}/tools/build/targets.sh" targets OUTPUT_VARIABLE targets)
string(REGEX MATCHALL "sm_[0-9]+" NVIDIA_TARGETS "${targets}")

file(GLOB_RECURSE suites "${ROOT}/tests/*/suite.cmake")
foreach(suite ${suites})
  include("${suite}")
endforeach()
