set(hsa_sim "${OUT}/tests/sim/hsa")
set(calibration "${ROOT}/../shared/calibration/gfx950/seed_kernels.hsaco")

fp4_test(sim.hsa.known_answers "${hsa_sim}/tests/calibration" "${calibration}")
fp4_test(sim.hsa.compiled_nops "${hsa_sim}/inspect" nops "${calibration}")
