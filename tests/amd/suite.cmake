set(on_gfx950 "${ROOT}/tests/amd/simulated.sh")

fp4_test(amd.launches "${OUT}/tests/amd/launches")
fp4_test(amd.resources "${OUT}/tests/amd/resources")
fp4_test(amd.smoke "${on_gfx950}" "${OUT}/fp4run" --device hsa)
fp4_test(amd.limits "${on_gfx950}" "${OUT}/tests/amd/limits")
fp4_test(amd.globals "${on_gfx950}" "${OUT}/tests/core/globals" hsa)
fp4_test(amd.norms "${on_gfx950}" "${OUT}/tests/core/norms" hsa)
fp4_test(amd.defaults "${on_gfx950}" "${OUT}/tests/core/defaults" hsa)
fp4_test(amd.harness "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --cases 6)
# Several tiles each way, and more steps of K than any pipeline holds, with a partial one at the end. The
# stream kernels slice it.
fp4_test(amd.harness.long_k "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --cases 2
         --shape 19,48,8480 --kernel stream)
fp4_test(amd.harness.many_tiles "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --op gemm,gated,moe --cases 1
         --shape 300,272,1184 --kernel tiled)
# More experts and longer rows than one pass of a wave or a workgroup takes.
fp4_test(amd.harness.many_experts "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --op layer --cases 8
         --shape 2,32,64 --experts 1024,70)
fp4_test(amd.harness.long_rows "${on_gfx950}" "${OUT}/tests/core/harness" --device hsa --op gemm,moe,layer --cases 10
         --shape 3,32,8480 --experts 4,2 --kernel default)
# Where scales are aligned, whole steps load none by bytes.
foreach(kernel tiled_mx_256x256 tiled_nv_64x128 stream_mx_32x64)
  fp4_test(amd.harness.scale_words.${kernel} env "FP4_SIM_DROP=${kernel} global_load_ubyte" "${on_gfx950}"
           "${OUT}/tests/core/harness" --device hsa --op gemm --cases 6 --shape 40,72,512 --align dense
           --kernel ${kernel})
endforeach()
fp4_test(amd.llvm_hazards "${ROOT}/tests/amd/llvm-hazards.sh")
