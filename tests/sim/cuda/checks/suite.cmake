set(checks "${ROOT}/tests/sim/cuda/checks")

fp4_test(sim.cuda.calibration "${checks}/calibration.sh")
fp4_test(sim.cuda.instructions "${checks}/instructions.sh")
fp4_test(sim.cuda.probes_sm_90 "${checks}/probes.sh" sm_90)
fp4_test(sim.cuda.probes_sm_100 "${checks}/probes.sh" sm_100)
fp4_test(sim.cuda.limits "${ROOT}/tests/simulate" sm_90 "${OUT}/tests/sim/cuda/checks/limits"
         build/gpu/sim_checks/probes_sm_90.cubin build/gpu/sim_checks/probes_sm_100.cubin)

# Faults planted in the library's own kernels; sm_100's are in its suite. Each is an edit of the expanded PTX, and the
# complaint that it must draw from a harness run with the options in `run`.
function(planted name edit expected)
  string(REGEX REPLACE "[.].*" "" cubin ${family})
  fp4_test(sim.cuda.planted.${family}.${name} env FP4_SIM_SMS=2 "${ROOT}/tests/sim/cuda/plant" ${target} ${cubin}
           "${edit}" "${expected}" "${OUT}/tests/core/harness" --device cuda --op gemm --cases 12 ${run})
endfunction()

function(plant_common_faults)
  planted(no_barrier "/^ *bar.sync/d" "race|unwritten")
  planted(unguarded_loads [=[s/@!?[a-z_0-9]+ +(cp.async.c[ag]|ld.global)/\1/
s/(cp.async.c[ag].*, (4|8|16)), [a-z_][a-z_0-9]*/\1/]=] "out of bounds|misaligned|got nan")
endfunction()

function(plant_in_copy_pipeline)
  planted(no_wait_for_copies "/cp.async.wait_group/d" "race.*cp.async")
  planted(one_group_too_few "s/(cp.async.wait_group [0-9]+)/\\1 + 1/" "race.*cp.async")
  plant_common_faults()
endfunction()

set(target sm_80)
set(family portable)
set(run --kernel portable_ --shape 5,45,1376)
plant_in_copy_pipeline()

set(target sm_120)
set(family sm_120)
set(run --kernel sm120_ --shape 5,45,1376)
plant_in_copy_pipeline()
planted(wrong_scale_byte [=[s/(scales[0-9]+, \{)0,/\11,/]=] "scale selector")
planted(harmless_braces [=[s/([a-z_]*scales[0-9]+), \{0,/{\1}, {0,/g]=] nothing)

set(target sm_90)
set(passes "setp.eq.u32 \\1, 0, 0")
set(family few_rows.tma_ring)
set(run --kernel tma_ring_ --shape 5,48,8480)
planted(copy_overtakes_read "/fence.proxy.async/d" "missing fence.proxy.async")
planted(no_wait_for_weights "s/mbarrier.try_wait[^ ]* ([a-z_]+), .barrier . 0., phase/${passes}/" "race|unwritten|arrivals")
planted(stage_reused "s/mbarrier.try_wait[^ ]* ([a-z_]+), .barrier . 8., phase/${passes}/" "race|arrivals")
planted(no_barrier "/^ *bar.sync 1/d" "race|unwritten")
planted(no_load_bound [=[s/(cp.async.c[ag].*, (8|16)), size/\1/]=] "out of bounds|got nan")

set(family few_rows.direct)
set(run --kernel direct_ --shape 5,48,416)
planted(no_barrier "/^ *bar.sync 0/d" "race|unwritten")

set(family few_rows.resident)
set(run --kernel resident_ --shape 5,24,6144)
planted(no_barrier "/^ *bar.sync 0/d" "race|unwritten")
planted(no_wait_for_weights "/cp.async.wait_group/d" "race|unwritten")

set(family sm_90)
set(run --kernel sm90_ --shape 37,300,2880)
planted(no_wait_for_products "/wgmma.wait_group/d" "waited for|race")
planted(wrong_swizzle "s/0x40000040/0x80000040/" "descriptor|unwritten|race|wrong. first")
planted(no_wgmma_fence "/wgmma.fence/d" "missing wgmma.fence")
planted(no_mbarrier_waits "s/mbarrier.try_wait[^ ]* ([a-z_]+), .*parity/${passes}/" "race|unwritten|arrivals")
planted(stage_reused "s/mbarrier.try_wait[^ ]* ([a-z_]+), .barrier .*parity/${passes}/" "race|arrivals")
planted(no_wait_for_earlier_kernel "/^ *(@late )?griddepcontrol.wait/d" "griddepcontrol")
planted(no_store_bound "s/setp.lt.u32 ([a-z_]+), token, kept_tokens/${passes}/" "out of bounds")

# The harness never puts one call straight behind another, as the benchmark's graph does.
fp4_test(sim.cuda.planted.lookahead.no_wait_for_earlier_call "${ROOT}/tests/sim/cuda/plant" sm_90 few_rows
         "/^ *griddepcontrol.wait/d" "previous kernel" "${OUT}/fp4run" bench 5,64,512,a=bf16 --quick
         --kernel lookahead_)
foreach(target sm_90 sm_100 sm_120)
  fp4_test(sim.cuda.overlapped_calls.${target} "${ROOT}/tests/nvidia/simulated.sh" ${target} "${OUT}/fp4run" bench
           5,64,512,a=bf16 40,64,512 9,64,512,a=bf16,quantize=nvfp4 3+20,64,256 4,64,256,a=bf16,experts=4,top=2,layer
           --quick --all-kernels)
endforeach()
fp4_test(sim.cuda.waived_waits env FP4_SIM_WAIVE=waits "${ROOT}/tests/sim/cuda/plant" sm_100 sm_100 "/tcgen05.wait::ld/d"
         nothing "${OUT}/tests/core/harness" --device cuda --op gemm --cases 2 --kernel sm100_64)
