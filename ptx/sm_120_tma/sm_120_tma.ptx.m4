// Large FP4 x FP4 products on sm_120 and sm_121: persistent blocks, fed by TMA, on the block-scaled mma.sync m16n8k64.
//
// Contract. GEMM, batched, grouped or MoE. Codes are linear, and reached through tensor maps. Scales come in any layout
// and alignment, and results need only their own alignment. A grid of any number of blocks covers all tiles.
//
// Tiling. A tile is 128 tokens by 128 weight rows, which under a gate are 64 of each product. ptx/persistent/stage.m4 has
// the memory map; there is room for two stages.
//
// Warps, and who waits on what:
//   0-7   multipliers  wait for STAGE_FULL, and arrive on STAGE_FREE once they have read the stage. They also store, while
//                      the next tile's stages load
//   8     scheduler    waits for RECORD_FREE, on which every other warp arrives; gives RECORD_FULL
//   9     loader       waits for STAGE_FREE; its copies complete STAGE_FULL
//   10-   scale warps  only where scales cannot be copied as they are: wait for STAGE_FREE; arrive on STAGE_FULL
// Each role waits for the preceding kernel just before it first touches global memory.
//
// A test build sets MMA_SOURCE to a file that defines SCALED_MMA without FP4 instructions.
m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/persistent/fragments.m4')
m4_include(m4_ifdef(`MMA_SOURCE', `MMA_SOURCE', `ptx/sm_120/mma.m4'))
DEF(`WIDTH', SM120_TMA_TOKENS)
DEF(`TEAM', TEAM_SOLO)
DEF(`WARPS_READ_STAGES', 1)
DEF(`TAKES_MXFP8', 0)
DEF(`STAGE_AREA_BYTES', SM120_TMA_SHARED_BYTES - CONTROL_BYTES)

.extern .shared .align 1024 .b8 shared_memory[];

m4_define(`PRODUCT_KERNEL', `DEF(`PRODUCTS', $2)DEF(`TILE_COLUMNS', $3)
m4_include(`ptx/persistent/stage.m4')
.visible .entry sm120_tma_$1(.param .align 128 .b8 arguments[JOB_BYTES])
.maxntid EVAL(32 * (FIXED_WARPS + 1 + PRODUCTS))
.minnctapersm 1
{
  OPEN_ROLES
  setp.eq.and.u32 test, warp, MULTIPLIER_WARPS, first_lane;
  @!test bra barriers_made;
  MAKE_BARRIERS(MULTIPLIER_WARPS)
barriers_made:
  bar.warp.sync -1;
  bar.sync 0;

  setp.lt.u32 test, warp, MULTIPLIER_WARPS;
  @test bra.uni multiplier;
  setp.eq.u32 test, warp, MULTIPLIER_WARPS;
  @test bra.uni scheduler;
  setp.ge.u32 test, warp, FIXED_WARPS;
  @test bra.uni scale_warp;
  elect.sync _|test, -1;
  @!test ret;
m4_include(`ptx/persistent/loader.m4')
  ret;

scheduler:
m4_include(`ptx/persistent/scheduler.m4')
  ret;

scale_warp:
m4_include(`ptx/persistent/scales.m4')
  ret;

multiplier:
m4_include(`ptx/sm_120_tma/multiplier.m4')
  ret;
}')
SM120_TMA_SHAPES(`PRODUCT_KERNEL')
