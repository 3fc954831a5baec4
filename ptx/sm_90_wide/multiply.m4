m4_divert(-1)
// A consumer's main loop. While the four wgmmas of one step run, the next step's weights come into the other half of
// the fragment registers. A wgmma's width is part of its opcode, so a jump table picks the tile's.

// Where in a stage the thread reads its first weights. The others differ in the bits that the swizzle changes. A
// warp past the tile's positions repeats the first.
m4_define(`FIND_WEIGHTS', `{
  .reg .b32 row, side, chunk;
  setp.lt.u32 is, position, positions;
  IF(IS_FP8, `
  bfe.u32 chunk, lane, 3, 2;
  shr.u32 row, lane, 2;
  selp.b32 row, position, row, is;
  mul.lo.u32 own_weights, row, 64;
  mad.lo.u32 own_weights, t, 2, own_weights;', `
  and.b32 row, lane, 7;
  bfe.u32 side, lane, 3, 1;
  shr.u32 chunk, lane, 4;
  xor.b32 chunk, chunk, row;
  @is mad.lo.u32 row, warp, WARP_POSITIONS, row;
  mad.lo.u32 row, side, positions, row;
  mul.lo.u32 own_weights, row, 128;')
  mad.lo.u32 own_weights, chunk, 16, own_weights;
  }')

// MXFP8's scales come from global memory, a step ahead. Rows past N repeat the last.
m4_define(`POINT_AT_SCALES', `{
  .reg .b32 row, last_row, block;
  ARGUMENT(last_row, GEMM_N)
  sub.u32 last_row, last_row, 1;
  mul.lo.u32 block, first_step, 2;
  ARGUMENT(blocks_left, GEMM_BLOCKS)
  sub.s32 blocks_left, blocks_left, block;
  FOR(`S', 2, `
  add.u32 row, first_position, position;
  add.u32 row, row, S;
  mad.lo.u32 row, row, rows_apart, EVAL(-S);
  min.u32 row, row, last_row;
  WIDE_ARGUMENT(REG(scales_at, S), GEMM_SCALES + S * REALS_BYTES + REALS_DATA)
  ADD_STRIDES(REG(scales_at, S), row, .param, arguments + GEMM_SCALES + S * REALS_BYTES + REALS_STRIDE)
  mad.wide.u32 REG(scales_at, S), block, 1, REG(scales_at, S);')
  }')

m4_define(`READ_SCALES', `FOR(`BLOCK', 2, `
  setp.gt.s32 is, blocks_left, BLOCK;
  FOR(`S', 2, `
  mov.b32 REG(byte, 2 * BLOCK + S), MX_ONE;
  @is ld.global.L2::128B.u8 REG(byte, 2 * BLOCK + S), [REG(scales_at, S) + BLOCK];')')
  sub.s32 blocks_left, blocks_left, 2;
  FOR(`S', 2, `
  add.u64 REG(scales_at, S), REG(scales_at, S), 2;')')

// READ_WEIGHTS(buffer)
m4_define(`READ_WEIGHTS', `{
  .reg .b32 first, at<2>, stored<16>, factor<4>;
  add.u32 first, stage_at, own_weights;
  FOR(`J', 4, `
  xor.b32 at0, first, EVAL(J * IF(IS_FP8, 16, 32));
  IF(IS_FP8, `add.u32 at1, at0, side_bytes;
  FOR(`PART', 4, `
  ld.shared.u16 REG(stored, 4 * J + PART), [REG(at, PART % 2) + EVAL(PART / 2 * 8)];')', `
  ldmatrix.sync.aligned.m8n8.x4.shared.b16 REGS(fragment, 16 * $1 + 4 * J, 4), [at0];')')
  IF(IS_SCALED, `
  MX_SCALES(factor0, factor1, byte0, byte1)
  MX_SCALES(factor2, factor3, byte2, byte3)
  READ_SCALES')
  IF(IS_FP8, `FOR(`V', 16, `
  EXPAND_FP8_PAIR(REG(fragment, 16 * $1 + V), REG(stored, V), 0, IF(IS_SCALED, `REG(factor, V / 8 * 2 + V % 2)'))')')
  }')

// FREE_STAGE(stage, wanted)
m4_define(`FREE_STAGE', `{
  .reg .b32 at;
  bar.warp.sync ALL_LANES;
  mad.lo.u32 at, $1, 8, base;
  @$2 mbarrier.arrive.shared::cta.b64 _, [at + SHARED_EMPTY];
  }')

// MULTIPLY_STEP(buffer). The descriptors have a 128-byte swizzle, and 1024 bytes from 8 tokens to the next.
m4_define(`MULTIPLY_STEP', `{
  .reg .b32 barrier, stage_at, low, next_low;
  .reg .b64 descriptor<4>;
  mad.lo.u32 barrier, stage, 8, base;
  mad.lo.u32 stage_at, stage, stage_bytes, base;
  add.u32 stage_at, stage_at, SHARED_STAGES;
  mad.lo.u32 low, side_bytes, 2, stage_at;
  bfe.u32 low, low, 4, 14;
  FOR(`J', 4, `
  add.u32 next_low, low, EVAL(2 * J);
  mov.b64 REG(descriptor, J), {next_low, 0x40000040};')
  WAIT(barrier + SHARED_FULL, parity)
  READ_WEIGHTS($1)
widths: .branchtargets FOR(`P', WIDTHS, `IF(P, `, ')REG(width, P)');
  brx.idx.uni width_index, widths;
  FOR(`P', WIDTHS, `DEF(`TOKENS', MAX(8 * (P + 1), 16 * (P + 1) - FINE_TOKENS))
REG(width, P):
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  wgmma.mma_async.sync.aligned.m64n`'TOKENS`'k16.f32.HALF.HALF
    REGS(sum, 0, TOKENS / 2), REGS(fragment, 16 * $1 + 4 * J, 4), REG(descriptor, J), IF(J + $1, 1, started), 1, 1, 0;')
  wgmma.commit_group.sync.aligned;
  bra.uni issued;')
issued:
  wgmma.wait_group.sync.aligned 1;
  and.pred is, started, frees;
  FREE_STAGE(spent, is)
  setp.eq.u32 started, 0, 0;
  mov.b32 spent, stage;
  NEXT_STAGE(stage, parity, stages)
  sub.u32 left, left, 1;
  setp.ne.u32 more, left, 0;
  }')

m4_define(`MAIN_LOOP', `{
  .reg .pred started, more;
  .reg .b32 left, spent, width_index, blocks_left, byte<4>, fragment<32>;
  .reg .b64 scales_at<2>;
  IF(IS_SCALED, `POINT_AT_SCALES READ_SCALES')
  setp.ne.u32 started, 0, 0;
  mov.b32 left, steps;
  mov.b32 spent, 0;
  ARGUMENT(width_index, GEMM_WIDTH_INDEX)
next_steps:
  .pragma "nounroll";
  MULTIPLY_STEP(0)
  @!more bra.uni drain;
  MULTIPLY_STEP(1)
  @more bra.uni next_steps;
drain:
  wgmma.wait_group.sync.aligned 0;
  FREE_STAGE(spent, frees)
  }')
m4_divert(0)m4_dnl
