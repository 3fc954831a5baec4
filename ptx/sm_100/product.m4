// A product kernel: GEMM, batched, grouped or MoE, plain or gated, on FP4 tokens and weights.
//
// Contract. Codes are reached through tensor maps, which fill what lies past M, N or K with zeros. Scales come in any
// layout and alignment. Results need only their own alignment. A grid of any number of clusters covers all tiles, but one
// that splits K has a cluster for each tile and a step of K for each CTA at least.
//
// Tiling. A tile is 128 weight rows by WIDTH tokens. Weights are the MMA's M and tokens its N, so that a short batch or
// expert shortens the instruction, and a lane of tensor memory is a column of the result. geometry.m4 has the memory maps.
//
// Warps, and who waits on what:
//   0-7   epilogue     waits for SUMS_FULL; frees the buffer by SUMS_FREE, and its overlap earlier by OVERLAP_FREE
//   8     scheduler    waits for RECORD_FREE, on which every other warp arrives; gives RECORD_FULL
//   9     loader       waits for STAGE_FREE; its copies complete STAGE_FULL
//   10    multiplier   waits for STAGE_FULL and a free buffer; commits to STAGE_FREE, in both CTAs of a pair, and SUMS_FULL
//   11-   scale warps  only where scales cannot be copied as they are: wait for STAGE_FREE; arrive on STAGE_FULL
// Each role waits for the preceding kernel just before it first touches global memory.
.visible .entry NAME`'(.param .align 128 .b8 arguments[EVAL(JOB_PROBLEMS + IF(TEAM == TEAM_SPLIT, 1, INLINE_PROBLEMS) * PROBLEM_BYTES)])
.maxntid EVAL(32 * (FIXED_WARPS + MAX_SCALE_WARPS))
.minnctapersm 1
{
  .reg .pred test, first_lane, nvfp4;
  .reg .b32 block_shift, warp, lane, rank, stages, control, tmem, staged_token_panels, staged_panels;
  .reg .b32 record_index, record_parity, record_barriers, record, token, tokens, column, entry;

  mov.u32 warp, %tid.x;
  and.b32 lane, warp, 31;
  shr.u32 warp, warp, 5;
  // The shuffle tells ptxas that a warp takes one role.
  shfl.sync.idx.b32 warp, warp, 0, 31, -1;
  setp.eq.u32 first_lane, lane, 0;
  mov.u32 rank, IF(TEAM == TEAM_SOLO, 0, %cluster_ctarank);
  mov.u32 stages, shared_memory;
  add.u32 control, stages, STAGE_AREA_BYTES;
  ld.param.u32 staged_token_panels, [arguments + JOB_STAGED_TOKEN_PANELS];
  ld.param.u32 staged_panels, [arguments + JOB_STAGED_PANELS];
  ld.param.u32 block_shift, [arguments + JOB_BLOCK_SHIFT];
  setp.eq.u32 nvfp4, block_shift, 4;
  mov.u32 record_index, 0;
  mov.u32 record_parity, 0;

  setp.eq.and.u32 test, warp, EPILOGUE_WARPS, first_lane;
  @!test bra barriers_made;
  {
    .reg .b32 fillers, readers;
    add.u32 fillers, staged_panels, 1;
    mov.u32 readers, %ntid.x;
    shr.u32 readers, readers, 5;
    sub.u32 readers, readers, 1;
    FOR(`I', STAGES, `
    mbarrier.init.shared::cta.b64 [control + EVAL(STAGE_FULL + 8 * I)], fillers;
    mbarrier.init.shared::cta.b64 [control + EVAL(STAGE_FREE + 8 * I)], EVAL(1 + PAIRED);')
    FOR(`I', 2, `
    mbarrier.init.shared::cta.b64 [control + EVAL(SUMS_FULL + 8 * I)], 1;
    mbarrier.init.shared::cta.b64 [control + EVAL(SUMS_FREE + 8 * I)], EPILOGUE_WARPS;')
    mbarrier.init.shared::cta.b64 [control + OVERLAP_FREE], EPILOGUE_WARPS;
    FOR(`I', RECORDS, `
    mbarrier.init.shared::cta.b64 [control + EVAL(RECORD_FULL + 8 * I)], 1;
    mbarrier.init.shared::cta.b64 [control + EVAL(RECORD_FREE + 8 * I)], readers;')
    fence.mbarrier_init.release.cluster;
    fence.proxy.async.shared::cta;
  }
barriers_made:
  bar.warp.sync -1;

  setp.ne.u32 test, warp, EVAL(EPILOGUE_WARPS + 2);
  @test bra.uni tmem_requested;
  tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [control + TMEM_ADDRESS], TMEM_COLUMNS;
  tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;
tmem_requested:
  tcgen05.fence::before_thread_sync;
  IF(PAIRED, `
  barrier.cluster.arrive.aligned;
  barrier.cluster.wait.aligned;', `
  bar.sync 0;')
  tcgen05.fence::after_thread_sync;
  ld.shared.u32 tmem, [control + TMEM_ADDRESS];

  setp.lt.u32 test, warp, EPILOGUE_WARPS;
  @test bra.uni epilogue;
  setp.eq.u32 test, warp, EPILOGUE_WARPS;
  @test bra.uni scheduler;
  setp.ge.u32 test, warp, FIXED_WARPS;
  @test bra.uni scale_warp;
  setp.eq.u32 test, warp, EVAL(EPILOGUE_WARPS + 1);
  @test bra.uni loader;

  elect.sync _|test, -1;
  @!test bra role_done;
m4_include(`ptx/sm_100/multiplier.m4')
  bra role_done;

loader:
  elect.sync _|test, -1;
  @!test bra role_done;
m4_include(`ptx/sm_100/loader.m4')
  bra role_done;

scheduler:
m4_include(`ptx/sm_100/scheduler.m4')
  bra role_done;

scale_warp:
m4_include(`ptx/sm_100/scales.m4')

role_done:
  bar.warp.sync -1;
  IF(TEAM == TEAM_SPLIT, `
  // The barrier at which the epilogue warps exchange partial sums counts every thread.
  barrier.cluster.arrive;
  barrier.cluster.wait;')
  bra finish;

epilogue:
m4_include(`ptx/sm_100/epilogue.m4')

  // No CTA leaves while another may still reach into its shared memory.
finish:
  bar.warp.sync -1;
  tcgen05.fence::before_thread_sync;
  IF(TEAM == TEAM_SOLO, `
  bar.sync 0;', `
  barrier.cluster.arrive.aligned;
  barrier.cluster.wait.aligned;')
  setp.ne.u32 test, warp, EVAL(EPILOGUE_WARPS + 2);
  @test ret;
  tcgen05.fence::after_thread_sync;
  tcgen05.dealloc.cta_group::1.sync.aligned.b32 tmem, TMEM_COLUMNS;
  ret;
}
