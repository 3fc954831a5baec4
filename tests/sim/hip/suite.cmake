set(on_gfx950 "${ROOT}/tests/amd/simulated.sh")

fp4_test(hip.loader "${OUT}/tests/sim/hip/loader")
fp4_test(hip.vendor "${ROOT}/tests/sim/hip/vendor.sh")
fp4_test(hip.broken_runtimes "${ROOT}/tests/sim/hip/broken.sh")
# These find libamdhip64 by its name, as a program does.
fp4_test(hip.smoke "${on_gfx950}" "${OUT}/fp4run" --device hip:1)
fp4_test(hip.bench "${on_gfx950}" "${OUT}/fp4run" bench --quick --device hip:1 2,32,128,a=bf16)
fp4_test(hip.scenarios "${on_gfx950}" "${OUT}/tests/core/scenarios" hip small)
