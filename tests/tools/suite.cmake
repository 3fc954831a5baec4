fp4_test(tools.smoke "${OUT}/fp4run" --device cpu)
fp4_test(tools.conformance "${ROOT}/tests/tools/conformance.sh")
