fp4_test(core.harness "${OUT}/tests/core/harness" --device cpu --cases 60)
