set(on_gfx950 "${ROOT}/tests/amd/simulated.sh")

fp4_test(amd.launches "${OUT}/tests/amd/launches")
fp4_test(amd.resources "${OUT}/tests/amd/resources")
fp4_test(amd.smoke "${on_gfx950}" "${OUT}/fp4run" --device hsa)
fp4_test(amd.limits "${on_gfx950}" "${OUT}/tests/amd/limits")
fp4_test(amd.globals "${on_gfx950}" "${OUT}/tests/core/globals" hsa)
fp4_test(amd.defaults "${on_gfx950}" "${OUT}/tests/core/defaults" hsa)
fp4_test(amd.harness "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --cases 6)
# Several tiles each way, and more steps of K than any pipeline holds, with a partial one at the end. The
# stream kernels slice it.
fp4_test(amd.harness.long_k "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --cases 2
         --shape 19,48,8480 --kernel stream)
fp4_test(amd.harness.many_tiles "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --op gemm,gated,moe --cases 1
         --shape 300,272,1184 --kernel tiled)
# Where scales are aligned, whole steps load none of the weights' by bytes.
fp4_test(amd.harness.scale_words env "FP4_SIM_DROP=tiled_bf16_nv global_load_ubyte" "${on_gfx950}"
         "${OUT}/tests/core/harness" --device hsa --op gemm,gated --cases 3 --shape 40,72,512 --align dense
         --kernel tiled_bf16_nv)
fp4_test(amd.llvm_hazards "${ROOT}/tests/amd/llvm-hazards.sh")
