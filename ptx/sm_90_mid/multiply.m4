m4_divert(-1)
// A consumer's main loop. Of each slice a thread has 32 neighbouring codes of both sides, which make two batches of four
// wgmmas. It waits for them at the end of the slice, since the other warpgroups keep the scheduler busy.

// Quad g has position 4(g % 2) + g / 2 of its warp's eight, so that neighbouring quads meet other banks.
m4_define(`OWN_POSITION', `{
  .reg .b32 own_thread, own_bit;
  mov.u32 own_thread, %tid.x;
  bfe.u32 $1, own_thread, 3, 2;
  and.b32 own_bit, own_thread, 4;
  add.u32 $1, $1, own_bit;
  mad.lo.u32 $1, warp, 8, $1;
  }')

// `tokens_at' is the low word of a descriptor, and so counts 16 bytes.
m4_define(`POINT_AT_OPERANDS', `
  .reg .b32 count, codes_at, own_codes<2>, own_scales, side_scale_bytes, tokens_at, first_tokens, tokens_end, skipped_tokens;
  {
  .reg .b32 position, t, chunk, row_bytes, origin, step;
  OWN_POSITION(position)
  mad.lo.u32 position, group, GROUP_POSITIONS, position;
  and.b32 t, lane, 3;
  lop3.b32 chunk, position, t, 7, 0x28;  // (a ^ b) & c
  mad.lo.u32 chunk, position, 8, chunk;
  mad.lo.u32 own_codes0, chunk, 16, base;
  ARGUMENT(step, MID_CODE_RING + RING_STEP)
  mad.lo.u32 own_codes0, team, step, own_codes0;
  xor.b32 own_codes1, own_codes0, 64;
  ARGUMENT(row_bytes, MID_SCALE_ROW_BYTES)
  mad.lo.u32 own_scales, position, row_bytes, base;
  mad.lo.u32 own_scales, t, IF(IS_NV, 2, 1), own_scales;
  mul.lo.u32 side_scale_bytes, row_bytes, GROUP_POSITIONS;
  ENTER(codes_at, MID_CODE_RING)
  bfe.u32 origin, base, 4, 14;
  mul.lo.u32 step, tokens, EVAL(2 * SLICE_COLUMNS / 16);
  mul.lo.u32 chunk, team, 2;
  mad.lo.u32 origin, chunk, step, origin;
  shl.b32 skipped_tokens, step, team_shift;
  add.u32 skipped_tokens, skipped_tokens, skipped_tokens;
  sub.u32 skipped_tokens, skipped_tokens, step;
  add.u32 first_tokens, origin, EVAL(SHARED_TOKENS / 16);
  ARGUMENT(tokens_end, MID_TOKEN_RING + RING_END)
  shr.u32 tokens_end, tokens_end, 4;
  add.u32 tokens_end, tokens_end, origin;
  mov.b32 tokens_at, first_tokens;
  mul.lo.u32 count, team, EVAL(2 * SLICE_STEP);
  }')

// FETCH_CODES(slice of the stage)
m4_define(`FETCH_CODES', `
  add.u32 at, REG(own_codes, $1), codes_at;
  FOR(`S', 2, `
  ld.shared.v4.b32 REGS(code, 4 * S, 4), [at + EVAL(S * SIDE_CODE_BYTES)];')')

m4_define(`TAKE_STAGE', `
  BARRIERS_OF(barriers, count)
  AWAIT(barriers + SHARED_FULL, count)
  ld.shared.b32 at, [barriers + SHARED_SCALE_PLACES];
  add.u32 scales_at0, at, own_scales;
  add.u32 scales_at1, scales_at0, side_scale_bytes;
  FETCH_CODES(0)
  FOR(`I', 4, `
  ld.shared.IF(IS_NV, u16, u8) REG(scale, I), [REG(scales_at, I % 2) + EVAL(I / 2 * (SLICE_COLUMNS >> BLOCK_SHIFT))];')')

// MXFP4 scales above 2, which are rare, need a second multiplication. Their bytes wait for it in `large_scales'.
m4_define(`LIMIT_SCALES', `{
  max.u32 at, scale0, scale1;
  FOR(`I', 2, `
  max.u32 at, at, REG(scale, 2 + I);')
  setp.gt.u32 large, at, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  @!large bra.uni limited;
  FOR(`I', 4, `
  prmt.b32 large_scales, large_scales, REG(scale, I), 0x4321;
  min.u32 REG(scale, I), REG(scale, I), MX_SMALL;')
  bar.warp.sync ALL_LANES;
limited:
  }')

// MAKE_FACTORS(slice)
m4_define(`MAKE_FACTORS', `FOR(`S', 2, `
  IF(IS_NV, `NV_FACTORS(REG(factor, 2 * S), REG(factor, 2 * S + 1), REG(scale, 2 * $1 + S))',
    `MX_SMALL_FACTOR(REG(factor, 2 * S), REG(scale, 2 * $1 + S))')')')

// EXPAND_BATCH(slice, batch). Quantisers load the pipe that rotates, so beside them every other word is shifted.
m4_define(`EXPAND_BATCH', `{
  FOR(`WORD', 2, `FOR(`S', 2, `
  EXPAND(fragment, 16 * $2 + 8 * WORD + S, 2, REG(code, 4 * S + 2 * $2 + WORD), REG(factor, 2 * S + IS_NV * $2), 0, WORD || !QUANTIZES)')')
  IF(IS_NV, `', `
  @!large bra.uni expanded;
  FOR(`S', 2, `bfe.u32 at, large_scales, EVAL(16 * $1 + 8 * S), 8;
  MX_EXCESS(factor1, at)
  FOR(`I', 8, `TIMES(REG(fragment, 16 * $2 + 2 * I + S), REG(fragment, 16 * $2 + 2 * I + S), factor1)')')
expanded:')
  }')

// MULTIPLY_BATCH(slice, batch). ptxas would set a constant high word of the descriptor anew for each wgmma.
m4_define(`MULTIPLY_BATCH', `{
  .reg .b32 low;
  .reg .b64 descriptor<4>;
  FOR(`J', 4, `
  add.u32 low, tokens_at, EVAL(J % 2 * WIDTH * 8 + 4 * $2 + J / 2 * 2);
  mov.b64 REG(descriptor, J), {low, swizzle};')
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  wgmma.mma_async.sync.aligned.m64n`'WIDTH`'k16.f32.HALF.HALF REGS(sum, 0, WIDTH / 2),
    REGS(fragment, 16 * $2 + 4 * J, 4), REG(descriptor, J), IF($1 + $2 + J, 1, started), 1, 1, 0;')
  wgmma.commit_group.sync.aligned;
  }')

// FREE(barriers of a slice)
m4_define(`FREE', `
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [$1 + SHARED_EMPTY];')

// The fence keeps the next copy behind the reads of the stage. The sums of wider tiles are left unset, which frees their
// registers.
m4_define(`MAIN_LOOP', `{
  .reg .b32 unset;
  FOR(`I', WIDTH / 2, `
  mov.b32 REG(sum, I), unset;')
next_stage:
  .pragma "nounroll";
  IF(IS_NV, `', `LIMIT_SCALES')
  FOR(`SLICE', 2, `
  MAKE_FACTORS(SLICE)
  EXPAND_BATCH(SLICE, 0)
  IF(SLICE, `AWAIT(barriers + SLICE_STEP + SHARED_FULL, count)')
  MULTIPLY_BATCH(SLICE, 0)
  EXPAND_BATCH(SLICE, 1)
  IF(SLICE, `', `FETCH_CODES(1)')
  MULTIPLY_BATCH(SLICE, 1)
  add.u32 tokens_at, tokens_at, IF(SLICE, skipped_tokens, EVAL(WIDTH * 2 * SLICE_COLUMNS / 16));
  IF(SLICE || WIDTH > EVEN_RING_TOKENS, `setp.eq.u32 is, tokens_at, tokens_end;
  selp.b32 tokens_at, first_tokens, tokens_at, is;')
  IF(SLICE, `', `wgmma.wait_group.sync.aligned 0;
  fence.proxy.async.shared::cta;
  FREE(barriers)')')
  mov.b32 spent, barriers;
  ADVANCE(codes_at, MID_TEAM_CODE_RING)
  add.u32 count, count, count_step;
  setp.ge.u32 is, count, end_count;
  @is bra.uni drain;
  TAKE_STAGE
  wgmma.wait_group.sync.aligned 0;
  FREE(spent + SLICE_STEP)
  setp.eq.u32 started, 0, 0;
  bra.uni next_stage;
drain:
  wgmma.wait_group.sync.aligned 0;
  FOR(`I', (MOST_TOKENS - WIDTH) / 2, `
  mov.b32 REG(sum, WIDTH / 2 + I), IF(WIDTH / 2 + I < ROUND_UP(WIDTH, PASS_TOKENS) / 2, 0, unset);')
  }')

// EACH_WIDTH(`what to do for WIDTH')
m4_define(`EACH_WIDTH', `FOR(`W', (MOST_TOKENS - FEWEST_TOKENS) / 8 + 1, `DEF(`WIDTH', FEWEST_TOKENS + 8 * W)$1')')
m4_define(`HAS_LOOP', `(WIDTH <= FINE_TOKENS || WIDTH % 16 == 0)')

m4_define(`MULTIPLY', `{
  .reg .pred started, large;
  .reg .b32 end_count, count_step, large_scales;
  .reg .b32 width, at, barriers, spent, swizzle, scales_at<2>, code<8>, scale<4>, factor<4>, fragment<32>;
  mov.b32 large_scales, 0;
  setp.ne.u32 started, 0, 0;
  mad.lo.u32 end_count, round, stages, stages;
  mul.lo.u32 end_count, end_count, EVAL(2 * SLICE_STEP);
  shl.b32 count_step, EVAL(2 * SLICE_STEP), team_shift;
  sub.u32 width, tokens, FEWEST_TOKENS;
  shr.u32 width, width, 3;
  ARGUMENT(swizzle, MID_SWIZZLE)
  mad.lo.u32 at, group, 8, base;
  WAIT(at + SHARED_FIRSTS, 0)
  TAKE_STAGE
widths: .branchtargets EACH_WIDTH(`IF(W, `, ')REG(width_, IF(HAS_LOOP, WIDTH, WIDTH + 8))');
  brx.idx.uni width, widths;
  EACH_WIDTH(`IF(HAS_LOOP, `
REG(width_, WIDTH):
  MAIN_LOOP
  bra.uni multiplied;')')
multiplied:
  FREE(spent + SLICE_STEP)
  }')

// A warpgroup with no group in the last rounds still frees their slices.
m4_define(`PASS_SLICES', `{
  .reg .b32 slices, barriers;
  COUNT_SLICES(slices)
next_slice:
  .pragma "nounroll";
  BARRIERS_OF(barriers, count)
  AWAIT(barriers + SHARED_FULL, count)
  FREE(barriers)
  add.u32 count, count, SLICE_STEP;
  setp.ne.u32 is, count, slices;
  @is bra.uni next_slice;
  }')
m4_divert(0)m4_dnl
