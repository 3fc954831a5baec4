// A product kernel: GEMM, batched, grouped or MoE, plain or gated, on FP4 tokens and weights, or on MXFP8 tokens and
// MXFP4 weights with K a multiple of 64.
//
// Contract. Codes are reached through tensor maps, which fill what lies past M, N or K with zeros. Scales come in any
// layout and alignment. Results need only their own alignment. A grid of any number of clusters covers all tiles, but one
// that splits K has a cluster for each tile and a step of K for each CTA at least.
//
// Tiling. A tile is 128 weight rows by WIDTH tokens. Weights are the MMA's M and tokens its N, so that a short batch or
// expert shortens the instruction, and a lane of tensor memory is a column of the result. ptx/persistent/stage.m4 and
// geometry.m4 have the memory maps.
//
// Warps, and who waits on what:
//   0-7   epilogue     waits for SUMS_FULL; frees the buffer by SUMS_FREE, and its overlap earlier by OVERLAP_FREE
//   8     scheduler    waits for RECORD_FREE, on which every other warp arrives; gives RECORD_FULL
//   9     loader       waits for STAGE_FREE; its copies complete STAGE_FULL
//   10    multiplier   waits for STAGE_FULL and a free buffer; commits to STAGE_FREE, in both CTAs of a pair, and SUMS_FULL
//   11-   scale warps  only where scales cannot be copied as they are: wait for STAGE_FREE; arrive on STAGE_FULL
// The first stages load while the multiplier and the epilogue wait for tensor memory.
// Each role waits for the preceding kernel just before it first touches global memory.
.visible .entry NAME`'(.param .align 128 .b8 arguments[EVAL(JOB_PROBLEMS + IF(TEAM == TEAM_SPLIT, 1, INLINE_PROBLEMS) * PROBLEM_BYTES)])
.maxntid EVAL(32 * (FIXED_WARPS + MAX_SCALE_WARPS))
.minnctapersm 1
{
  .reg .b32 tmem;
  OPEN_ROLES

  setp.eq.and.u32 test, warp, EPILOGUE_WARPS, first_lane;
  @!test bra barriers_made;
  FOR(`I', 2, `
  mbarrier.init.shared::cta.b64 [control + EVAL(SUMS_FULL + 8 * I)], 1;
  mbarrier.init.shared::cta.b64 [control + EVAL(SUMS_FREE + 8 * I)], EPILOGUE_WARPS;')
  mbarrier.init.shared::cta.b64 [control + OVERLAP_FREE], EPILOGUE_WARPS;
  MAKE_BARRIERS(1 + PAIRED)
barriers_made:
  bar.warp.sync -1;
  // Only the barriers have been written, and they have their fence. A release would be a fence of all memory.
  IF(PAIRED, `
  barrier.cluster.arrive.relaxed.aligned;
  barrier.cluster.wait.aligned;', `
  bar.sync 0;')

  setp.lt.u32 test, warp, EPILOGUE_WARPS;
  @test bra.uni epilogue;
  setp.eq.u32 test, warp, EPILOGUE_WARPS;
  @test bra.uni scheduler;
  setp.ge.u32 test, warp, FIXED_WARPS;
  @test bra.uni scale_warp;
  setp.eq.u32 test, warp, EVAL(EPILOGUE_WARPS + 1);
  @test bra.uni loader;

  tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [control + TMEM_ADDRESS], TMEM_COLUMNS;
  tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;
  MEET_AT_TMEM
  elect.sync _|test, -1;
  @!test bra role_done;
m4_include(`ptx/sm_100/multiplier.m4')
  bra role_done;

loader:
  elect.sync _|test, -1;
  @!test bra role_done;
m4_include(`ptx/persistent/loader.m4')
  bra role_done;

scheduler:
m4_include(`ptx/persistent/scheduler.m4')
  bra role_done;

scale_warp:
m4_include(`ptx/persistent/scales.m4')

role_done:
  bar.warp.sync -1;
  IF(TEAM == TEAM_SPLIT, `
  // The barrier at which the epilogue warps exchange partial sums counts every thread.
  barrier.cluster.arrive;
  barrier.cluster.wait;')
  bra finish;

epilogue:
  MEET_AT_TMEM
m4_include(`ptx/sm_100/epilogue.m4')

  // No CTA leaves while another may still reach into its shared memory.
finish:
  bar.warp.sync -1;
  tcgen05.fence::before_thread_sync;
  IF(TEAM != TEAM_SPLIT, `bar.sync 0;')
  IF(TEAM != TEAM_SOLO, `
  barrier.cluster.arrive`'IF(PAIRED, .relaxed).aligned;
  barrier.cluster.wait.aligned;')
  setp.ne.u32 test, warp, EVAL(EPILOGUE_WARPS + 2);
  @test ret;
  tcgen05.fence::after_thread_sync;
  ld.shared.u32 tmem, [control + TMEM_ADDRESS];
  tcgen05.dealloc.cta_group::1.sync.aligned.b32 tmem, TMEM_COLUMNS;
  ret;
}
