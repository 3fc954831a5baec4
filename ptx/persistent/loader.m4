// The loader, one thread: fills stages by TMA. Tiled scales are copied as they lie, unless scale warps bring them.
//
// A pair shares one operand. Each CTA fetches half of its codes, and its scales on every other step, for both. Either way
// a CTA expects a whole stage on its own barrier, and a stage is free only once both multipliers have left it.
// The first round of stages goes out back to back, with no look at STAGE_FREE.
m4_define(`BYTES_LANDED', `mbarrier::complete_tx::bytes`'IF($1, `.multicast::cluster')')
// sm_120 takes a copy to shared::cluster through a call to the driver, which reserves gigabytes for it.
m4_define(`INTO_STAGE', `IF(SM == 120, shared::cta, shared::cluster)')
m4_define(`TO_BOTH', `IF($1, `, both')')
DEF(`SHARED_TOKENS', TEAM == TEAM_TOKENS)
DEF(`SHARED_WEIGHTS', TEAM == TEAM_WEIGHTS)

// AITER keeps 16 bytes of 16 rows together. They land by chunks of 16 bytes of K, all 128 rows in each, unswizzled.
// Beside MXFP8 tokens, a chunk is a window of 128 codes, which land padded to a byte each. Where K ends in half a step,
// windows start every 64 codes, and the last step takes the one that ends with K.
m4_define(`LINEAR_BOX', `[REG(map, 1 + $1), {byte, box_column, REG(map_entry, 1 + $1)}]')
m4_define(`CHUNKED_BOX', `[REG(map, 1 + $1), {zero, box_column, chunk, REG(map_entry, 1 + $1)}]')
m4_define(`FIND_CHUNK', `shr.u32 chunk, byte, 4;
  mad.lo.u32 chunk, rank, EVAL(SHARED_WEIGHTS * ROW_BYTES / 16 / 2), chunk;
  @mxfp8 shr.u32 chunk, byte, window_shift;
  @mxfp8 min.u32 chunk, chunk, last_window;')
{
  .reg .pred in_table, early, shuffled, chunked, copy_tokens, copy_weights, copy_second_panel, my_turn, refills;
  .reg .b16 both;
  .reg .b64 problem, last_problem, map<3>, scales<3>, token_pitch, pitch, wide, address, policy, stream_policy, keep_policy;
  .reg .b32 stage, parity, barriers, base, to, step, end_step, k, token_units, map_entry<3>, panels, panel_row;
  .reg .b32 step_bytes, panel_bytes, code_bytes, bytes, byte, chunk, window_shift, last_window, box_token, box_column, zero, other;

  FIND_PROBLEMS(problem, in_table)
  ld.param.u32 other, [arguments + JOB_WEIGHT_LAYOUT];
  setp.eq.u32 shuffled, other, LAYOUT_AITER;
  or.pred chunked, shuffled, mxfp8;
  // A barrier does not count padding.
  selp.u32 code_bytes, EVAL(STAGE_TOKEN_SCALES - STAGE_TOKENS / 2), STAGE_TOKEN_SCALES, mxfp8;
  setp.eq.u32 copy_tokens, staged_token_panels, 0;
  setp.eq.u32 copy_weights, staged_panels, staged_token_panels;
  createpolicy.fractional.L2::evict_first.b64 stream_policy, 1.0;
  createpolicy.fractional.L2::evict_normal.b64 keep_policy, 1.0;
  shr.u32 step_bytes, step_k, block_shift;
  mul.lo.u32 step_bytes, step_bytes, PANEL_ROWS;
  mov.b16 both, 3;
  mov.u32 zero, 0;
  mov.u64 last_problem, 0;
  mov.u32 stage, 0;
  mov.u32 parity, 1;
  setp.ne.u32 refills, zero, 0;
  ld.param.u32 other, [arguments + JOB_STARTS_EARLY];
  setp.ne.u32 early, other, 0;
  @in_table griddepcontrol.wait;
  FOR(`I', 1 + PRODUCTS, `
  @!in_table prefetch.tensormap [problem + EVAL(PROBLEM_MAPS + I * MAP_BYTES)];')

next_tile:
  TAKE_RECORD(drain)
  ld.shared.v2.u32 {step, end_step}, [record + RECORD_FIRST_STEP];
  ld.shared.u32 token_units, [record + RECORD_TOKEN_UNITS];
  ld.shared.u64 problem, [record + RECORD_PROBLEM];
  ld.shared.u32 k, [record + FACTS_K];
  FOR(`I', 1 + PRODUCTS, `
  add.u64 REG(map, I), problem, EVAL(PROBLEM_MAPS + I * MAP_BYTES);
  ld.shared.u32 other, [record + OPERAND(I, ENTRY_MASK)];
  and.b32 REG(map_entry, I), entry, other;
  ld.shared.v2.u64 {REG(scales, I), pitch}, [record + OPERAND(I, SCALES)];
  IF(I == 0, `mov.u64 token_pitch, pitch;')
  and.b32 panel_row, IF(I == 0, token, column), -PANEL_ROWS;
  cvt.u64.u32 wide, panel_row;
  mad.lo.u64 REG(scales, I), wide, pitch, REG(scales, I);
  ld.shared.u64 pitch, [record + OPERAND(I, SCALE_ENTRY_STRIDE)];
  cvt.u64.u32 wide, entry;
  mad.lo.u64 REG(scales, I), wide, pitch, REG(scales, I);')
  mbarrier.arrive.shared::cta.b64 _, [record_barriers + RECORD_FREE];

  // An earlier call may have left other maps at the same place in the workspace.
  setp.ne.and.u64 test, problem, last_problem, in_table;
  mov.u64 last_problem, problem;
  @!test bra maps_acquired;
  FOR(`I', 1 + PRODUCTS, `
  fence.proxy.tensormap::generic.acquire.gpu [REG(map, I)], MAP_BYTES;')
maps_acquired:

  setp.eq.u32 test, token_units, 1;
  selp.b64 policy, stream_policy, keep_policy, test;
  and.b32 other, token, EVAL(PANEL_ROWS - 1);
  add.u32 other, other, tokens;
  setp.gt.and.u32 copy_second_panel, other, PANEL_ROWS, copy_tokens;
  selp.u32 panels, PRODUCTS, 0, copy_weights;
  @copy_tokens add.u32 panels, panels, 1;
  @copy_second_panel add.u32 panels, panels, 1;
  mad.lo.u32 box_token, rank, EVAL(SHARED_TOKENS * WIDTH / 2), token;
  mad.lo.u32 box_column, rank, EVAL(SHARED_WEIGHTS * TILE_COLUMNS / 2), column;
  @shuffled shr.u32 box_column, column, 4;

  bfe.u32 window_shift, k, 6, 1;
  sub.u32 window_shift, LOG2(STEP_K_MXFP8), window_shift;
  sub.u32 last_window, k, STEP_K_MXFP8;
  shr.u32 last_window, last_window, window_shift;

  // While the preceding kernel ends, the first weights can come as far as L2, which stays coherent with its writes.
  @!early bra next_step;
  mul.lo.u32 byte, step, ROW_BYTES;
  add.u32 bytes, step, STAGES;
  min.u32 bytes, bytes, end_step;
  mul.lo.u32 bytes, bytes, ROW_BYTES;
next_prefetch:
  .pragma "nounroll";
  FIND_CHUNK
  FOR(`P', PRODUCTS, `
  @!chunked cp.async.bulk.prefetch.tensor.3d.L2.global LINEAR_BOX(P);
  @chunked cp.async.bulk.prefetch.tensor.4d.L2.global CHUNKED_BOX(P);')
  add.u32 byte, byte, ROW_BYTES;
  setp.lt.u32 test, byte, bytes;
  @test bra next_prefetch;
  griddepcontrol.wait;
  not.pred early, early;

next_step:
  // The last step copies only the scale tiles that exist.
  mul.lo.u32 panel_bytes, step, step_k;
  sub.u32 panel_bytes, k, panel_bytes;
  min.u32 panel_bytes, panel_bytes, step_k;
  shr.u32 panel_bytes, panel_bytes, block_shift;
  DIVIDE_UP(panel_bytes, panel_bytes, 4)
  mul.lo.u32 panel_bytes, panel_bytes, SCALE_TILE_BYTES;
  mad.lo.u32 bytes, panel_bytes, panels, code_bytes;
  mul.lo.u32 byte, step, ROW_BYTES;
  and.b32 other, step, 1;
  setp.eq.u32 my_turn, other, rank;
  mad.lo.u32 barriers, stage, 8, control;
  mad.lo.u32 base, stage, STAGE_BYTES, stages;

  @!refills bra stage_free;
  WAIT(barriers + STAGE_FREE, parity)
  IF(WARPS_READ_STAGES, `fence.proxy.async.shared::cta;')
stage_free:
  mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers + STAGE_FULL], bytes;

  mad.lo.u32 to, rank, EVAL(SHARED_WEIGHTS * WEIGHT_BYTES / 2), base;
  @chunked bra chunked_weights;
  FOR(`P', PRODUCTS, `
  cp.async.bulk.tensor.3d.INTO_STAGE.global.BYTES_LANDED(SHARED_WEIGHTS).L2::cache_hint [to + EVAL(P * WEIGHT_BYTES)], LINEAR_BOX(P), [barriers + STAGE_FULL]TO_BOTH(SHARED_WEIGHTS), policy;')
  bra weights_requested;
chunked_weights:
  FIND_CHUNK
  FOR(`P', PRODUCTS, `
  cp.async.bulk.tensor.4d.INTO_STAGE.global.BYTES_LANDED(SHARED_WEIGHTS).L2::cache_hint [to + EVAL(P * WEIGHT_BYTES)], CHUNKED_BOX(P), [barriers + STAGE_FULL]TO_BOTH(SHARED_WEIGHTS), policy;')
weights_requested:
  mad.lo.u32 to, rank, EVAL(SHARED_TOKENS * WIDTH / 2 * ROW_BYTES), base;
  cp.async.bulk.tensor.3d.INTO_STAGE.global.BYTES_LANDED(SHARED_TOKENS) [to + STAGE_TOKENS], [map0, {byte, box_token, map_entry0}], [barriers + STAGE_FULL]TO_BOTH(SHARED_TOKENS);

  IF(SHARED_WEIGHTS, `and.pred test, copy_weights, my_turn;', `mov.pred test, copy_weights;')
  FOR(`P', PRODUCTS, `
  mad.wide.u32 address, step, step_bytes, REG(scales, 1 + P);
  @test cp.async.bulk.INTO_STAGE.global.BYTES_LANDED(SHARED_WEIGHTS).L2::cache_hint [base + EVAL(STAGE_WEIGHT_SCALES + P * PANEL_BYTES)], [address], panel_bytes, [barriers + STAGE_FULL]TO_BOTH(SHARED_WEIGHTS), policy;')
  mad.wide.u32 address, step, step_bytes, scales0;
  FOR(`I', TOKEN_PANELS, `
  mov.pred test, IF(I == 0, copy_tokens, copy_second_panel);
  IF(SHARED_TOKENS, `and.pred test, test, my_turn;')
  @test cp.async.bulk.INTO_STAGE.global.BYTES_LANDED(SHARED_TOKENS) [base + EVAL(STAGE_TOKEN_SCALES + I * PANEL_BYTES)], [address], panel_bytes, [barriers + STAGE_FULL]TO_BOTH(SHARED_TOKENS);
  mad.lo.u64 address, token_pitch, PANEL_ROWS, address;')

  NEXT_STAGE(stage, parity, STAGES)
  setp.eq.or.u32 refills, stage, 0, refills;
  add.u32 step, step, 1;
  setp.lt.u32 test, step, end_step;
  @test bra next_step;
  bra next_tile;

  // Commits arrive late, and from the other CTA too. All must have landed before this shared memory is given up.
drain:
  mov.u32 step, 0;
next_to_drain:
  mad.lo.u32 barriers, stage, 8, control;
  WAIT(barriers + STAGE_FREE, parity)
  NEXT_STAGE(stage, parity, STAGES)
  add.u32 step, step, 1;
  setp.lt.u32 test, step, STAGES;
  @test bra next_to_drain;
}
