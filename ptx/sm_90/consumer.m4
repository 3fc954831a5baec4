m4_divert(-1)
// A consumer warpgroup, round its family's MAIN_LOOP. The family also gives OWN_SCALES(t), which turns a lane's place
// in its row into that of its first scale.

// Where each side finds its scale in a stage. Only MXFP4 rows can start off a word: linear ones anywhere, and AITER's
// at its second byte.
m4_define(`FIND_SCALES', `{
  .reg .b32 row, skew, own, pitch, origin, batch;
  and.b32 own, thread, 3;
  OWN_SCALES(own)
  and.b32 row, position, 31;
  mad.lo.u32 thread_scales0, row, 16, own;
  IF(MODE == MODE_MX_BF16, `
  mov.b32 thread_scales1, thread_scales0;
  ld.param.u32 pitch, [problem + PROBLEM_SCALE_PITCH];
  FOR(`S', 2, `
  SIDE_ROW(row, position, S)
  mul.lo.u32 skew, row, pitch;
  @is bfe.u32 skew, row, 4, 1;
  ld.param.u32 origin, [SIDE_AT(S) + WEIGHTS_SCALES];
  ld.param.u32 batch, [SIDE_AT(S) + WEIGHTS_SCALE_BATCH];
  mad.lo.u32 origin, stack, batch, origin;
  add.u32 skew, skew, origin;
  and.b32 skew, skew, 3;
  add.u32 REG(thread_scales, S), REG(thread_scales, S), skew;')')
  }')

m4_define(`CONSUMER', `{
  .reg .f32 sum<EVAL(MOST_TOKENS / 2)>;
  .reg .b32 fragment<EVAL(32 * BATCH)>, code<EVAL(8 * BATCH << 2 * IN_PLACE)>, scale<EVAL(4 * BATCH)>, factor<2>;
  .reg .b32 position, thread_codes, thread_scales<2>, step_scales, half_scales, width_index, corner_half;
  .reg .b32 weight_stage, weight_parity, token_stage, token_parity, first_descriptor, descriptor_stride;
  bfe.u32 position, thread, 2, IF(TWINS, 5, 7);
  and.b32 thread_codes, position, 31;
  shl.b32 thread_codes, thread_codes, 4;
  bfi.b32 thread_codes, thread, thread_codes, 0, 4;
  shl.b32 thread_codes, thread_codes, 3;
  IF(IN_PLACE, `FIND_OWN_BYTES')
  IF(TWINS, `.reg .b32 own_half;
  mul.lo.u32 own_half, group, 64;
  xor.b32 thread_codes, thread_codes, own_half;')
  add.u32 first_descriptor, base, TOKENS_AT;
  bfe.u32 first_descriptor, first_descriptor, 4, 14;
  shr.u32 descriptor_stride, token_step_bytes, 4;
  mov.b32 corner_half, 0;
  IF(TAKES_TURNS, `START_TURNS')
  FIND_TOKEN_WARPS(1)
  mov.b32 weight_stage, 0;
  mov.b32 weight_parity, 0;
  mov.b32 token_stage, IF(TWINS, group, 0);
  mov.b32 token_parity, 0;

next_tile:
  NEXT_TILE(finished)
  shr.u32 width_index, tokens, 3;
  sub.u32 width_index, width_index, 1;
  UNIFORM(width_index)
  FIND_SCALES
  IF(PLANE_STEPS == 1, `START_EPILOGUE')
  IF(TWINS, `TWIN_LOOP', `MAIN_LOOP')
  IF(PLANE_STEPS > 1, `START_EPILOGUE  // two sets of sums leave it no registers sooner
  LEAVE_RESULTS(next_tile)')
  EPILOGUE
  bra.uni next_tile;
finished:
  IF(TAKES_TURNS, `END_TURNS')
  }')
m4_divert(0)m4_dnl
