set(simulated "${ROOT}/tests/nvidia/simulated.sh")
set(harness "${OUT}/tests/core/harness" --device cuda)

# With few SMs a CTA takes many tiles, so that stages, scale slots, records and both buffers of sums are reused.
function(sm100_harness name target schedule sms)
  fp4_test(sm_100.${name} env FP4_SIM_SEED=${schedule} FP4_SIM_SMS=${sms} "${simulated}" ${target} ${harness}
           --seed 10${schedule} ${ARGN})
endfunction()

sm100_harness(random.sm_100 sm_100 0 148 --kernel sm100_ --cases 12)
sm100_harness(random.sm_103 sm_103 1 4 --kernel sm100_ --cases 8 --max-work 2e7)
sm100_harness(random.sm_110 sm_110 2 2 --kernel sm100_ --cases 8 --max-work 2e7)
sm100_harness(many_tiles sm_100 3 2 --kernel sm100_ --cases 2 --op gemm,gated --shape 530,144,1344)
sm100_harness(odd_starts.sm_100 sm_100 4 2 --kernel sm100_192_pair --cases 12 --op gemm --shape 300,16,320)
sm100_harness(odd_starts.sm_103 sm_103 4 2 --kernel sm100_192_pair --cases 12 --op gemm --shape 300,16,320)
sm100_harness(many_groups sm_100 5 6 --kernel sm100_64 --cases 24 --op grouped --max-work 1e6)
sm100_harness(bands sm_100 7 6 --kernel sm100_64 --cases 4 --op gemm,moe --shape 1100,144,32)
sm100_harness(past_4_gib sm_100 8 148 --kernel sm100_ --cases 4 --max-work 1e6 --align far)
sm100_harness(same_bits sm_100 9 148 --kernel _split --cases 1 --shape 40,48,1344 --repeat 3)
sm100_harness(rows_of_90_scales sm_100 6 2 --kernel sm100_gated_64 --cases 6 --op moe --shape 70,48,2880 --align dense)
# K is whole steps, and then ends in half of one.
sm100_harness(eight.many_tiles sm_103 10 2 --kernel sm100_eight --cases 2 --op gemm,gated,moe --shape 300,144,1280)
sm100_harness(eight.half_step sm_100 11 2 --kernel sm100_eight --cases 3 --shape 70,48,2880 --align dense)

foreach(target sm_100 sm_110)
  fp4_test(sm_100.choice.${target} "${simulated}" ${target} "${OUT}/tests/nvidia/sm_100/choice")
  fp4_test(sm_100.disassembly.${target} "${ROOT}/tests/nvidia/sm_100/disassembly.sh" ${target})
endforeach()

# Each fault is an edit of the expanded PTX, the complaint that it must draw, and the harness's options.
function(sm100_fault name edit expected)
  fp4_test(sm_100.fault.${name} env FP4_SIM_SMS=2 "${ROOT}/tests/sim/cuda/plant" sm_100 sm_100 "${edit}" "${expected}"
           ${harness} ${ARGN})
endfunction()

set(narrow --kernel sm100_64 --op gemm --cases 3 --shape 330,40,1344)
set(wide --kernel sm100_256_pair --op gemm --cases 3 --shape 520,140,1344)
set(ragged --kernel sm100_64 --op gemm --cases 8 --shape 37,48,352)
set(split --kernel sm100_64_split --op gemm --cases 3 --shape 40,40,1024)
set(experts --kernel sm100_64 --op moe --cases 40 --max-work 3e5)
set(groups --kernel sm100_64 --op grouped --cases 20 --max-work 3e5)

# Dropped waits and fences.
sm100_fault(no_wait_for_loads [=[s/mbarrier.try_wait.*\[barriers \+ 0\], parity/setp.eq.u32 wait_over, 0, 0/]=]
            "unwritten|race" ${narrow})
sm100_fault(no_wait_for_sums [=[s/mbarrier.try_wait.*\[barriers \+ 128\], parity/setp.eq.u32 wait_over, 0, 0/]=]
            "unwritten|race" ${narrow})
sm100_fault(no_wait_for_tmem_loads "/tcgen05.wait::ld/d" "waited for" ${narrow})
sm100_fault(no_wait_for_first_kernel "/^ *griddepcontrol.wait/d" "griddepcontrol" ${ragged})
sm100_fault(no_wait_for_partial_sums "/barrier.cluster.(arrive|wait).$/d" "unwritten|race" ${split})
sm100_fault(no_tensor_fence "/tcgen05.fence::after_thread_sync/d" "missing tcgen05.fence" ${narrow})
sm100_fault(no_proxy_fence "/^stored:/,+1{/fence.proxy.async/d\n}" "missing fence.proxy.async" ${ragged})
sm100_fault(no_tensor_map_fence "/fence.proxy.tensormap::generic.acquire/d" "missing fence.proxy.tensormap" ${groups})

# Wrong descriptor bits.
sm100_fault(wrong_swizzle "s/2 << 61/4 << 61/g" "descriptor" ${narrow})
sm100_fault(wrong_element_type "s/, 134218880, mxfp8/, 134219392, mxfp8/" "instruction descriptor" ${narrow})
sm100_fault(wrong_scale_id "s/(instruction, first_instruction,) 1073741856/\\1 32/" "wrong. first" ${ragged})

# MXFP8 tokens.
set(eight --kernel sm100_eight_64 --op gemm --cases 3 --shape 40,40,448)
sm100_fault(eight.padding_counted "s/(selp.u32 code_bytes,) [0-9]+, ([0-9]+)/\\1 \\2, \\2/" "deadlock" ${eight})
sm100_fault(eight.wrong_half_of_window "/@test add.u64 weights/d" "wrong. first" ${eight})

# Reuse too early.
sm100_fault(stage_reused [=[s/mbarrier.try_wait.*\[barriers \+ 64\], parity/setp.eq.u32 wait_over, 0, 0/]=]
            "race|arrivals" ${narrow})
sm100_fault(stage_freed_by_one_cta [=[s/(mbarrier.init.*), 2/\1, 1/
s/(tcgen05.commit.*).multicast::cluster(.*), both/\1\2/]=] "race" ${wide})
sm100_fault(scale_slot_reused [=[s/mbarrier.try_wait.*trailing_parity/setp.eq.u32 wait_over, 0, 0/]=] "race" ${wide})
sm100_fault(sums_reused [=[s/mbarrier.try_wait.*buffer_parity/setp.eq.u32 wait_over, 0, 0/]=] "race" ${narrow})
sm100_fault(overlap_read_last "/@test sub.u32 chunk/d" "race" ${wide})

# Missing bounds.
sm100_fault(no_row_bound "s/setp.gt.s32 test, rows_left, [0-9]+/mov.pred test, in_range/" "out of bounds" ${ragged})
sm100_fault(no_column_bound "/selp.s32 rows_left/d" "wrong. first|out of bounds" ${ragged})
sm100_fault(no_scale_bound "s/@exists //" "got nan|out of bounds" ${ragged})
sm100_fault(no_offset_bound "/min.s32 end_row, end_row, m/d" "out of bounds" ${experts})
fp4_test(sm_100.fault.no_index_bound env FP4_SIM_SMS=2 "${ROOT}/tests/sim/cuda/plant" sm_100 frame
         "/setp.lt.and.u32 has_source/d" "out of bounds" ${harness} ${experts})
