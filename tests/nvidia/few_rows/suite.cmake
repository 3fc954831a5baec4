set(simulated "${ROOT}/tests/nvidia/simulated.sh")
set(any_tiling "${OUT}/tests/nvidia/few_rows/any_tiling" --device cuda)

# The harness, with random tilings in place of the chosen ones.
function(few_rows_harness name target schedule)
  fp4_test(few_rows.${name} env FP4_SIM_SEED=${schedule} "${simulated}" ${target} ${any_tiling} --seed 30${schedule}
           ${ARGN})
  set_tests_properties(few_rows.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "took none")
endfunction()

few_rows_harness(tma_ring sm_90 0 --kernel tma_ring_ --cases 30 --max-work 1e6)
few_rows_harness(random.sm_90 sm_90 1 --kernel lookahead_ --cases 40 --max-work 1e6)
few_rows_harness(random.sm_80 sm_80 2 --kernel lookahead_ --cases 12 --max-work 1e6)
few_rows_harness(random.sm_87 sm_87 3 --kernel lookahead_mxfp4 --cases 8 --max-work 1e6)
# Blackwell expands f16 with its own conversion, and quantises with it.
few_rows_harness(random.sm_100 sm_100 4 --kernel lookahead_ --cases 6 --max-work 1e6)
few_rows_harness(random.sm_120 sm_120 5 --kernel lookahead_ --cases 6 --max-work 1e6)
# Rings that wrap, scale rows of 90 and 266 bytes, and a K that ends within a panel.
foreach(kind nvfp4_bf16 nvfp4_f16 mxfp4_bf16 mxfp4_quantize)
  few_rows_harness(deep.${kind} sm_90 6 --kernel tma_ring_${kind} --cases 4 --shape 5,72,2880 --align dense)
  few_rows_harness(ragged.${kind} sm_90 7 --kernel tma_ring_${kind} --cases 4 --shape 19,40,4256 --align dense)
endforeach()
few_rows_harness(deep.norm sm_90 16 --kernel _norm_m16 --cases 6 --shape 21,40,4288 --align dense)
fp4_test(few_rows.extreme_rows "${simulated}" sm_90 "${OUT}/tests/nvidia/few_rows/extreme_rows" cuda)
# Experts with several tiles of a width that is no power of two, and more gathered rows than a warp has lanes.
few_rows_harness(wide.experts sm_90 9 --kernel tma_ring_nvfp4_bf16 --op moe --cases 4 --shape 230,40,288 --align dense)
# Even tiles, which start off a multiple of 8 rows: of 37 tokens, which take the last 8, and of 25, which spare them.
few_rows_harness(wide.37 sm_90 10 --kernel tma_ring_mxfp4_bf16 --op gemm,gated --cases 2 --shape 73,40,512 --align dense)
few_rows_harness(wide.25 sm_90 11 --kernel tma_ring_nvfp4_bf16 --op gemm,gated --cases 2 --shape 49,40,512 --align dense)
few_rows_harness(deep.lookahead sm_90 8 --kernel lookahead_ --cases 4 --shape 11,48,4256 --align dense)

foreach(target sm_80 sm_90 sm_100 sm_120)
  fp4_test(few_rows.direct.${target} "${simulated}" ${target} "${OUT}/tests/core/harness" --device cuda --kernel direct_
           --cases 20 --max-work 1e6)
  fp4_test(few_rows.resident.${target} "${simulated}" ${target} "${OUT}/tests/core/harness" --device cuda --kernel resident_
           --cases 12 --max-work 1e6)
endforeach()
function(resident_shape name target cases shape)
  fp4_test(few_rows.resident.${name} "${simulated}" ${target} "${OUT}/tests/core/harness" --device cuda --kernel resident_
           --cases ${cases} --shape ${shape} --align dense)
  set_tests_properties(few_rows.resident.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "resident_[nm][vx]fp4[^\n]*took none")
endfunction()
# Several tiles for each of 16 SMs, the last moved back; then three chunks of K, in both tiles of slots.
resident_shape(rounds sm_87 2 11,602,2880)
resident_shape(chunks.sm_80 sm_80 4 3,26,8512)
# Where there are clusters, that shape takes one. Chunks go without only when the tiles fill the SMs.
resident_shape(chunks sm_90 4 3,26,8512)
resident_shape(chunks.sm_110 sm_110 1 3,320,8192)
# Clusters: of three, whose last block passes the end of K; of four, with two chunks; of two, with several tiles each.
resident_shape(three_blocks sm_90 4 13,26,7232)
resident_shape(four_blocks sm_100 4 7,18,25024)
resident_shape(inboxes sm_110 1 9,402,4672)
function(resident_kernel name kernel cases shape)
  fp4_test(few_rows.resident.${name} env FP4_SIM_SMS=3 "${simulated}" sm_90 "${OUT}/tests/core/harness" --device cuda
           --kernel ${kernel} --cases ${cases} --shape ${shape} --align dense)
  set_tests_properties(few_rows.resident.${name} PROPERTIES FAIL_REGULAR_EXPRESSION "took none")
endfunction()
# Three tiles of slots, with two tiles of weights to a series; and guests.
resident_kernel(19_rows resident_m32 4 19,170,2880)
resident_kernel(29_rows resident_m32 4 29,170,2880)
resident_kernel(21_rows resident_m24 4 21,170,3904)
# Enough cases for several to be quantised to NVFP4: three chunks, the last alone; and many series.
resident_kernel(desks.chunks resident_nvfp4_bf16 40 1,18,8512)
resident_kernel(desks.series resident_nvfp4_bf16 40 7,410,320)
foreach(target sm_80 sm_90 sm_120)
  fp4_test(few_rows.wide_weights.${target} "${simulated}" ${target} "${OUT}/tests/core/harness" --device cuda
           --kernel wide_ --cases 24 --max-work 1e6)
endforeach()
# Several runs for each warp, with a short one at the end; and blocks with all their positions.
few_rows_harness(wide_weights.deep sm_90 12 --kernel bit_m --cases 4 --shape 11,5,8768 --align dense)
# Rings that wrap, with workers of five and six steps; and the longest K, which leaves 16-bit weights one stage.
few_rows_harness(wide_ring.deep sm_90 14 --kernel wide_ring_ --cases 2 --shape 7,109,2880 --align dense)
few_rows_harness(wide_ring.longest sm_90 15 --kernel wide_ring_ --cases 2 --shape 16,41,4096 --align dense)
set_tests_properties(few_rows.wide_ring.deep few_rows.wide_ring.longest
                     PROPERTIES ENVIRONMENT_MODIFICATION FP4_SIM_SMS=set:2)
few_rows_harness(wide_weights.broad sm_86 13 --kernel wide_ --op gemm,gated --cases 2 --shape 17,2801,64 --align dense)
fp4_test(few_rows.wide_weights.choice "${OUT}/tests/nvidia/few_rows/wide_weights")
fp4_test(few_rows.chosen "${simulated}" sm_90 "${OUT}/tests/core/harness" --device cuda --kernel default
         --op gemm,gated,batched,moe --cases 6 --shape 7,80,2880 --align dense)
fp4_test(few_rows.choice "${OUT}/tests/nvidia/few_rows/choice")
