set(built "${OUT}/tests/sim/hsa")
set(scripts "${ROOT}/tests/sim/hsa/tests")
set(calibration "${ROOT}/../shared/calibration/gfx950/seed_kernels.hsaco")

# The simulator, against what was not written for it.
fp4_test(sim.hsa.known_answers "${built}/tests/calibration" "${calibration}")
fp4_test(sim.hsa.compiled_nops "${built}/inspect" nops "${calibration}")
fp4_test(sim.hsa.hazard_pairs "${scripts}/hazard-pairs.sh")
fp4_test(sim.hsa.opcodes "${scripts}/opcodes.sh")
fp4_test(sim.hsa.instructions "${scripts}/instructions.sh")
fp4_test(sim.hsa.faults env FP4_SIM_BANK_CONFLICTS=0 "${built}/tests/faults")
fp4_test(sim.hsa.dropped "${scripts}/dropped.sh")

# The library's kernels on every path, and its loader.
fp4_test(hsa.static_checks "${built}/inspect" check "${ROOT}/build/gpu/gfx950/kernels.hsaco")
fp4_test(hsa.opening "${built}/tests/opening")
fp4_test(hsa.queues "${built}/tests/queues")
fp4_test(hsa.exceptions "${built}/tests/exceptions")
fp4_test(hsa.vendor "${scripts}/vendor.sh")
