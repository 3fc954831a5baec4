m4_divert(-1)
// A consumer warpgroup, round its family's MAIN_LOOP. The family also gives WGMMA(width, buffer), which is wgmma J of a
// batch, and OWN_SCALES(t), which turns a lane's place in its row into that of its first scale.

// The descriptor of wgmma J: 128-byte swizzle, and 1024 bytes from 8 tokens to the next.
m4_define(`DESCRIBE', `
  add.u32 low, REG(token_descriptor, J / 4), EVAL(J % 4 * 2);
  mov.b64 REG(descriptor, J), {low, 0x40000040};')

// A long batch holds up its warp until most of it has run. Two warpgroups that mixed their batches would end them
// together, and then both expand while the tensor cores idle, so they take turns.
m4_define(`TAKES_TURNS', `(BATCH == 2)')
m4_define(`START_TURNS', `
  .reg .b32 own_turn, next_turn;
  add.u32 own_turn, group, TURN_BARRIERS;
  sub.u32 next_turn, TURN_BARRIERS + 1, group;
  setp.ne.u32 is, group, 0;
  @is bar.arrive TURN_BARRIERS, 256;')
m4_define(`END_TURNS', `
  setp.eq.u32 is, group, 0;
  @is bar.sync TURN_BARRIERS, 256;')

// MULTIPLY_AT(width, buffer). All widths share the first four descriptors; more would use up the uniform registers.
m4_define(`MULTIPLY_AT', `
  IF(TAKES_TURNS, `bar.sync own_turn, 256;')
  wgmma.fence.sync.aligned;
  FOR(`J', 4 * BATCH, `IF(J >= 4, `DESCRIBE')
  WGMMA($1, $2)')
  wgmma.commit_group.sync.aligned;')

// The width of a wgmma is part of its opcode, so a jump table picks the tile's. A plain branch is quicker for the width
// that divides most batches; it slows the others, so the kernel that serves narrow tiles goes without.
// MULTIPLY(buffer, `what to do before the jump table')
DEF(`USUAL_WIDTH', 128)
m4_define(`MULTIPLY', `{
  .reg .b32 low;
  .reg .b64 descriptor<EVAL(4 * BATCH)>;
  FOR(`J', 4, `DESCRIBE')
  IF(GROUPS != 2 || BATCH == 1 || TWINS, `@usual_width bra.uni REG(width, USUAL_WIDTH);')
  $2
widths: .branchtargets FOR(`W', MOST_TOKENS / 8, `IF(W, `, ')REG(width, 8 * W + 8)');
  brx.idx.uni width_index, widths;
  FOR(`W', MOST_TOKENS / 8, `IF(8 * W + 8 != USUAL_WIDTH, `
REG(width, 8 * W + 8):
  MULTIPLY_AT(8 * W + 8, $1)
  bra.uni issued;')')
REG(width, USUAL_WIDTH):
  MULTIPLY_AT(USUAL_WIDTH, $1)
issued:
  IF(TAKES_TURNS, `bar.arrive next_turn, 256;')
  }')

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
  .reg .b32 fragment<EVAL(32 * BATCH)>, code<EVAL(8 * BATCH)>, scale<EVAL(4 * BATCH)>, factor<2>;
  .reg .b32 position, thread_codes, thread_scales<2>, step_scales, half_scales, width_index, corner_half;
  .reg .b32 weight_stage, weight_parity, token_stage, token_parity, first_descriptor, descriptor_stride;
  bfe.u32 position, thread, 2, IF(TWINS, 5, 7);
  and.b32 thread_codes, position, 31;
  shl.b32 thread_codes, thread_codes, 4;
  bfi.b32 thread_codes, thread, thread_codes, 0, 4;
  shl.b32 thread_codes, thread_codes, 3;
  IF(TWINS, `.reg .b32 own_half;
  mul.lo.u32 own_half, group, 64;
  xor.b32 thread_codes, thread_codes, own_half;')
  add.u32 first_descriptor, base, TOKENS_AT;
  bfe.u32 first_descriptor, first_descriptor, 4, 14;
  shr.u32 descriptor_stride, token_step_bytes, 4;
  mov.b32 corner_half, 0;
  IF(TAKES_TURNS, `START_TURNS')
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
  IF(PLANE_STEPS > 1, `START_EPILOGUE')  // two sets of sums leave it no registers sooner
  IF(ASSISTS, `@!assists bra.uni own_tile;
  LEAVE_SUMS
  bra.uni next_tile;
own_tile:')
  EPILOGUE
  bra.uni next_tile;
finished:
  IF(ASSISTS, `REPORT_ASSISTANCE')
  IF(TAKES_TURNS, `END_TURNS')
  }')
m4_divert(0)m4_dnl
