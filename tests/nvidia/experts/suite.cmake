# `launch` is what the simulator must print of a launch, so that the case keeps taking the path that it is for.
function(experts_harness name schedule sms launch)
  fp4_test(experts.${name} env FP4_SIM_TRACE=1 FP4_SIM_SEED=${schedule} FP4_SIM_SMS=${sms}
           "${ROOT}/tests/nvidia/simulated.sh" sm_90 "${OUT}/tests/core/harness" --device cuda --seed 50${schedule} ${ARGN})
  set_tests_properties(experts.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${launch}.* 0 failed"
                       FAIL_REGULAR_EXPRESSION "took none")
endfunction()

experts_harness(single 0 5 experts_single --kernel experts_single --cases 20 --max-work 1e6)
# A row that takes two passes to keep, and scale rows of 522 bytes.
experts_harness(single.long 1 3 experts_single --kernel experts_single_mxfp4 --cases 3 --shape 3,24,16704 --align dense)
# More positions than one block to an SM has threads for.
experts_harness(single.waves 2 2 "grid .4,1,1" --kernel experts_single_nvfp4_bf16 --cases 3 --shape 2,1100,64 --align dense)

experts_harness(wide 3 3 experts_wide --kernel experts_wide --cases 12)
# Experts of several segments, ragged positions, and scale rows of 45 bytes.
experts_harness(wide.segments 4 2 experts_wide --kernel experts_wide_mxfp4 --op moe --cases 3 --shape 300,296,1440
                --align dense)
# Tiles in pieces, of which a block has two.
experts_harness(wide.pieces 5 7 experts_wide --kernel experts_wide_nvfp4_bf16 --op gemm,gated --cases 2
                --shape 40,300,4160 --align dense)
# Tiles of one slice, so that every ring turns many times.
experts_harness(wide.short 6 1 experts_wide --kernel experts_wide_nvfp4_f16 --op moe --cases 3 --shape 150,1030,128
                --align dense)

# Whole layers: teams of two warps and of one, and hidden rows that end within a slice.
experts_harness(layer.teams 7 5 "experts_single[^\n]*384" --kernel experts_single --op layer --cases 3
                --shape 1,320,576 --experts 8,6 --align dense)
experts_harness(layer.tokens 8 3 experts_single --kernel experts_single --op layer --cases 2 --shape 2,64,320
                --experts 16,10 --align dense)
experts_harness(layer.wide 9 5 "experts_wide[^\n]*\n[^\n]*experts_sum" --kernel experts_wide --op layer --cases 2
                --shape 30,320,576 --experts 6,2 --align dense)
# Hidden rows whose padding lies wholly past the last tile of weights.
experts_harness(layer.padding 12 3 experts_wide --kernel experts_wide_mxfp4_bf16_m192 --op layer --cases 2
                --shape 20,192,1280 --experts 4,2 --align dense)
# More choices than lanes that share a line; and outputs that are no whole lines, which are not kept in L2.
experts_harness(layer.choices 13 4 experts_sum --kernel experts_wide_nvfp4_bf16 --op layer --cases 1 --shape 5,64,192
                --experts 40,11 --align dense)
experts_harness(layer.unkept 14 3 "experts_wide[^\n]*\n[^\n]*moe_sum" --kernel experts_wide_mxfp4_bf16 --op layer --cases 1
                --shape 9,64,160 --experts 4,2 --align dense)
# Both products in pieces, which use the same slots.
experts_harness(layer.pieces 15 13 experts_wide --kernel experts_wide_nvfp4_bf16 --op layer --cases 1
                --shape 3,1280,1280 --experts 1,1 --align dense)
# Long tiles that leave marks, and a last wave that lets some blocks start on the second product early.
set(marked_layer --kernel experts_wide_nvfp4_bf16 --op layer --cases 1 --shape 12,64,1280 --experts 7,2 --align dense)
experts_harness(layer.marks 11 3 experts_wide ${marked_layer})
experts_harness(layer.any 10 4 experts_wide --kernel experts_ --op layer --cases 4 --max-work 1e6)

fp4_test(experts.choice "${OUT}/tests/nvidia/experts/choice")

function(experts_fault name edit expected)
  fp4_test(experts.fault.${name} env FP4_SIM_SMS=4 "${ROOT}/tests/sim/cuda/plant" sm_90 experts ${edit} ${expected} ${ARGN})
endfunction()
experts_fault(marks_not_awaited "/bra.uni read_marks/d" "unwritten|FAIL" "${OUT}/tests/core/harness" --device cuda
              --kernel experts_wide_nvfp4_bf16 --op layer --cases 1 --shape 6,128,768 --experts 1,1 --align dense)
experts_fault(no_proxy_fence "/fence.proxy.async/d" "missing fence" "${OUT}/tests/core/harness" --device cuda
              --kernel experts_wide_nvfp4_bf16 --cases 2)
