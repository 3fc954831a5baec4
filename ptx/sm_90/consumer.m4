m4_divert(-1)
// A consumer warpgroup's main loop. A step is 64 columns: four words to expand for each thread, then four wgmmas.
// While one step runs, the next is expanded into the other half of the fragment registers, and the one after is read.
// A warp's own instructions are what limits narrow tiles, so nothing here waits for an answer that it has just asked for.

// The width of a wgmma is part of its opcode, so a jump table picks the tile's. MULTIPLY(buffer)
m4_define(`MULTIPLY', `{
  .reg .b32 low;
  .reg .b64 descriptor;
widths: .branchtargets FOR(`W', MOST_TOKENS / 8, `IF(W, `, ')REG(width, 8 * W + 8)');
  brx.idx.uni width_index, widths;
  FOR(`W', MOST_TOKENS / 8, `
REG(width, 8 * W + 8):
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  add.u32 low, token_descriptor, 2 * J;
  mov.b64 descriptor, {low, 0x40000040};  // 128-byte swizzle, 1024 bytes from 8 tokens to the next
  wgmma.mma_async.sync.aligned.m64n`'EVAL(8 * W + 8)k16.f32.IF(MODE == MODE_NV_F16, f16.f16, bf16.bf16)
    REGS(sum, 0, 4 * W + 4), REGS(fragment, 16 * $1 + 4 * J, 4), descriptor, IF(J + $1, 1, accumulating), 1, 1, 0;')
  wgmma.commit_group.sync.aligned;
  bra.uni issued;')
issued:
  }')

// FETCH(buffer, guard): the thread's 16 codes and their scale, for each side. `half' is 0 or 1 within the stage.
m4_define(`FETCH', `{
  .reg .b32 at, offset;
  mad.lo.u32 at, half, 64, 32 * $1;
  xor.b32 at, at, thread_codes;
  add.u32 at, at, weight_slot;
  mad.lo.u32 offset, half, half_scales, weight_slot;
  FOR(`S', 2, `
  $2 ld.shared.v2.b32 REGS(code, 4 * $1 + 2 * S, 2), [at + S * 32 * 128];')
  IF($1, `add.u32 offset, offset, step_scales;')
  FOR(`S', 2, `
  add.u32 at, offset, REG(thread_scales, IF(MODE == MODE_MX_BF16, S, 0));
  $2 ld.shared.u8 REG(scale, 2 * $1 + S), [at + GROUP_ROWS * 128 + S * 32 * 16];')
  }')

m4_define(`EXPAND_STEP', `
  EXPAND_SCALES(MODE, factor0, factor1, REG(scale, 2 * $1), REG(scale, 2 * $1 + 1))
  FOR(`WORD', 2, `FOR(`S', 2, `
  EXPAND_WORD(MODE, fragment, 16 * $1 + 8 * WORD + S, 2, REG(code, 4 * $1 + 2 * S + WORD), REG(factor, S))')')')

// Takes the stage of tokens that was probed for, and probes for the next.
m4_define(`TAKE_TOKENS', `
  mov.b32 spent_barrier, token_barrier;
  mov.b32 token_barrier, next_barrier;
  mad.lo.u32 token_descriptor, token_stage, descriptor_stride, first_descriptor;
  NEXT_STAGE(token_stage, token_parity, token_stages)
  mad.lo.u32 next_barrier, token_stage, 8, base;
  mbarrier.test_wait.parity.shared::cta.b64 tokens_there, [next_barrier + SHARED_TOKENS_FULL], token_parity;')

m4_define(`MAIN_LOOP', `{
  .reg .pred more, stage_spent, weights_there, tokens_there, accumulating;
  .reg .b32 half, weight_slot, weight_barrier, spent_weights, token_barrier, spent_barrier, next_barrier, token_descriptor;
  mov.b32 half, 0;
  mov.b32 token_barrier, 0;
  setp.ne.u32 accumulating, 0, 0;
  setp.ne.u32 tokens_there, 0, 0;
  mad.lo.u32 next_barrier, token_stage, 8, base;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  FETCH(0)
two_steps:
  @!tokens_there bra.uni even_step_is_late;
even_step:
  FETCH(1)
  // Move on to the weights of the next two steps: the other half of this stage, or the next stage.
  setp.gt.s32 more, steps, 2;
  setp.ne.or.u32 stage_spent, half, 0, !more;
  xor.b32 half, half, 1;
  mov.b32 spent_weights, weight_barrier;
  {
  .reg .pred wrapped;
  @stage_spent add.u32 weight_stage, weight_stage, 1;
  setp.eq.u32 wrapped, weight_stage, weight_stages;
  selp.b32 weight_stage, 0, weight_stage, wrapped;
  @wrapped xor.b32 weight_parity, weight_parity, 1;
  }
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  mbarrier.test_wait.parity.shared::cta.b64 weights_there, [weight_barrier + SHARED_WEIGHTS_FULL], weight_parity;
  TAKE_TOKENS
  EXPAND_STEP(0)
  MULTIPLY(0)
  wgmma.wait_group.sync.aligned 1;
  bar.warp.sync 0xFFFFFFFF;
  and.pred is, accumulating, leader;
  @is mbarrier.arrive.shared::cta.b64 _, [spent_barrier + SHARED_TOKENS_EMPTY];
  and.pred is, stage_spent, leader;
  @is mbarrier.arrive.shared::cta.b64 _, [spent_weights + SHARED_WEIGHTS_EMPTY];
  setp.eq.u32 is, steps, 1;
  @is bra.uni drain;

  and.pred is, weights_there, tokens_there;
  @!is bra.uni odd_step_is_late;
odd_step:
  FETCH(0, @more)
  TAKE_TOKENS
  EXPAND_STEP(1)
  MULTIPLY(1)
  wgmma.wait_group.sync.aligned 1;
  @leader mbarrier.arrive.shared::cta.b64 _, [spent_barrier + SHARED_TOKENS_EMPTY];
  setp.eq.u32 accumulating, 0, 0;
  sub.s32 steps, steps, 2;
  @more bra.uni two_steps;
  bra.uni drain;

odd_step_is_late:
  WAIT(next_barrier + SHARED_TOKENS_FULL, token_parity)
  @!more bra.uni odd_step;
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  bra.uni odd_step;
even_step_is_late:
  WAIT(next_barrier + SHARED_TOKENS_FULL, token_parity)
  bra.uni even_step;
drain:
  wgmma.wait_group.sync.aligned 0;
  @leader mbarrier.arrive.shared::cta.b64 _, [token_barrier + SHARED_TOKENS_EMPTY];
  }')

// Where each side finds its scale in a stage. Only MXFP4 rows can start off a word.
m4_define(`FIND_SCALES', `{
  .reg .b32 row, skew, own;
  .reg .b64 origin, offset, pitch;
  and.b32 own, thread, 3;
  IF(MODE == MODE_MX_BF16, `
  shr.u32 own, own, 1;
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  @is shl.b32 own, own, 2;
  selp.b32 step_scales, 8, 2, is;
  selp.b32 half_scales, 2, 4, is;', `
  mov.b32 step_scales, 4;
  mov.b32 half_scales, 8;')
  and.b32 row, position, 31;
  mad.lo.u32 thread_scales0, row, 16, own;
  IF(MODE == MODE_MX_BF16, `
  mov.b32 thread_scales1, thread_scales0;
  ld.param.u32 pitch, [problem + PROBLEM_SCALE_PITCH];
  FOR(`S', 2, `
  SIDE_ROW(row, position, S)
  SIDE_ORIGIN(origin, S, SIDE_SCALES, SIDE_SCALE_BATCH)
  LAYOUT_SCALE_ROW(offset, row, scale_layout, pitch)
  add.u64 origin, origin, offset;
  cvt.u32.u64 skew, origin;
  and.b32 skew, skew, 3;
  add.u32 REG(thread_scales, S), REG(thread_scales, S), skew;')')
  }')

m4_define(`CONSUMER', `{
  .reg .f32 sum<EVAL(MOST_TOKENS / 2)>;
  .reg .b32 fragment<32>, code<8>, scale<4>, factor<2>;
  .reg .b32 position, thread_codes, thread_scales<2>, step_scales, half_scales, width_index;
  .reg .b32 weight_stage, weight_parity, token_stage, token_parity, first_descriptor, descriptor_stride;
  shr.u32 position, thread, 2;
  and.b32 thread_codes, position, 31;
  shl.b32 thread_codes, thread_codes, 4;
  bfi.b32 thread_codes, thread, thread_codes, 0, 4;
  shl.b32 thread_codes, thread_codes, 3;
  add.u32 first_descriptor, base, SHARED_STAGES;
  bfe.u32 first_descriptor, first_descriptor, 4, 14;
  shr.u32 descriptor_stride, token_stage_bytes, 4;
  mov.b32 weight_stage, 0;
  mov.b32 weight_parity, 0;
  mov.b32 token_stage, 0;
  mov.b32 token_parity, 0;

next_tile:
  NEXT_TILE(finished)
  shr.u32 width_index, tokens, 3;
  sub.u32 width_index, width_index, 1;
  UNIFORM(width_index)
  FIND_SCALES
  START_EPILOGUE
  MAIN_LOOP
  EPILOGUE
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
