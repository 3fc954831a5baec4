m4_divert(-1)
// What the persistent TMA kernels share. A scheduler warp deals out tiles as records, and a loader and any scale warps fill
// a ring of stages. A family multiplies and stores. Shared memory holds the stages, and then a control area.
//
// A family defines PRODUCTS, WIDTH (tokens), TILE_COLUMNS, TEAM, STAGE_AREA_BYTES, WARPS_READ_STAGES and TAKES_MXFP8, and
// includes stage.m4. Its scale warps come last, from FIXED_WARPS.

DEF(`MAX_STAGES', 8)
DEF(`RECORDS', 4)

// Offsets from `control', which follows the stages. Barriers take 8 bytes.
DEF(`STAGE_FULL', 0)
DEF(`STAGE_FREE', STAGE_FULL + 8 * MAX_STAGES)
DEF(`FAMILY_AT', STAGE_FREE + 8 * MAX_STAGES)
DEF(`RECORD_FULL', FAMILY_AT + 48)
DEF(`RECORD_FREE', RECORD_FULL + 8 * RECORDS)
DEF(`RECORD_RING', RECORD_FREE + 8 * RECORDS)

// A record is a copy of its problem's facts, then the tile's own.
DEF(`RECORD_TOKEN', FACTS_BYTES)             // the first token
DEF(`RECORD_TOKENS', RECORD_TOKEN + 4)       // how many; 0 says that no tile is left
DEF(`RECORD_COLUMN', RECORD_TOKEN + 8)       // the first weight row
DEF(`RECORD_ENTRY', RECORD_TOKEN + 12)
DEF(`RECORD_FIRST_STEP', RECORD_TOKEN + 16)
DEF(`RECORD_END_STEP', RECORD_TOKEN + 20)
DEF(`RECORD_COLUMN_END', RECORD_TOKEN + 24)  // columns from here on are not stored
DEF(`RECORD_TOKEN_UNITS', RECORD_TOKEN + 28) // how many clusters read these weights
DEF(`RECORD_PROBLEM', RECORD_TOKEN + 32)     // a generic address
DEF(`RECORD_BYTES', RECORD_TOKEN + 48)
ASSERT(RECORD_RING + RECORDS * RECORD_BYTES <= CONTROL_BYTES && RECORD_RING % 16 == 0, `the control area fits')

// OPERAND(0 for tokens or 1 + product, FIELD): the field's offset in the facts.
m4_define(`OPERAND', `EVAL(FACTS_OPERANDS + ($1) * OPERAND_BYTES + OPERAND_$2)')

// WARP_ARRIVE(barrier): one arrival, after all that the warp has done.
m4_define(`WARP_ARRIVE', `bar.warp.sync -1;
  @first_lane mbarrier.arrive.shared::cta.b64 _, [$1];')

// TAKE_RECORD(label to go to when no tile is left): sets record, token, tokens, column and entry. Once the role has read
// the rest, it arrives on [record_barriers + RECORD_FREE].
m4_define(`TAKE_RECORD', `mad.lo.u32 record_barriers, record_index, 8, control;
  mad.lo.u32 record, record_index, RECORD_BYTES, control;
  add.u32 record, record, RECORD_RING;
  WAIT(record_barriers + RECORD_FULL, record_parity)
  NEXT_STAGE(record_index, record_parity, RECORDS)
  ld.shared.v4.u32 {token, tokens, column, entry}, [record + RECORD_TOKEN];
  setp.eq.u32 test, tokens, 0;
  @test bra $1;')

// CLEAR_SIGNS(words of scales, count): the ISA leaves an NVFP4 scale with its top bit set undefined.
m4_define(`CLEAR_SIGNS', `FOR(`SIGNS_AT', $2, `
  @nvfp4 and.b32 REG($1, SIGNS_AT), REG($1, SIGNS_AT), 0x7F7F7F7F;')')

// FIND_PROBLEMS(address, in_table): the generic address of the first problem, and whether it is in the workspace.
m4_define(`FIND_PROBLEMS', `{
    .reg .b64 block;
    mov.u64 block, arguments;
    cvta.param.u64 block, block;
    ld.param.u64 $1, [arguments + JOB_TABLE];
    setp.ne.u64 $2, $1, 0;
    @$2 cvta.global.u64 $1, $1;
    @!$2 add.u64 $1, block, JOB_PROBLEMS;
  }')

// OPEN_ROLES: declares and sets the registers that every role uses.
m4_define(`OPEN_ROLES', `
  .reg .pred test, first_lane, nvfp4, mxfp8;
  .reg .b32 block_shift, step_k, warp, lane, rank, stages, control, staged_token_panels, staged_panels;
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
  IF(TAKES_MXFP8, `ld.param.u32 step_k, [arguments + JOB_STEP_K];', `mov.u32 step_k, STEP_K;')
  setp.eq.u32 mxfp8, step_k, STEP_K_MXFP8;
  mov.u32 record_index, 0;
  mov.u32 record_parity, 0;')

// MAKE_BARRIERS(the arrivals that free a stage), for one thread.
m4_define(`MAKE_BARRIERS', `{
  .reg .b32 fillers, readers;
  add.u32 fillers, staged_panels, 1;
  mov.u32 readers, %ntid.x;
  shr.u32 readers, readers, 5;
  sub.u32 readers, readers, 1;
  FOR(`I', STAGES, `
  mbarrier.init.shared::cta.b64 [control + EVAL(STAGE_FULL + 8 * I)], fillers;
  mbarrier.init.shared::cta.b64 [control + EVAL(STAGE_FREE + 8 * I)], EVAL($1);')
  FOR(`I', RECORDS, `
  mbarrier.init.shared::cta.b64 [control + EVAL(RECORD_FULL + 8 * I)], 1;
  mbarrier.init.shared::cta.b64 [control + EVAL(RECORD_FREE + 8 * I)], readers;')
  fence.mbarrier_init.release.cluster;
  fence.proxy.async.shared::cta;
  }')
m4_divert(0)m4_dnl
