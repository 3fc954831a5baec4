set(checks "${ROOT}/tests/sim/cuda/checks")

fp4_test(sim.cuda.calibration "${checks}/calibration.sh")
fp4_test(sim.cuda.instructions "${checks}/instructions.sh")
fp4_test(sim.cuda.probes_sm_90 "${checks}/probes.sh" sm_90)
fp4_test(sim.cuda.probes_sm_100 "${checks}/probes.sh" sm_100)
fp4_test(sim.cuda.limits "${ROOT}/tests/simulate" sm_90 "${OUT}/tests/sim/cuda/checks/limits"
         build/gpu/sim_checks/probes_sm_90.cubin build/gpu/sim_checks/probes_sm_100.cubin)
