m4_divert(-1)
// A consumer warpgroup's main loop. A step is 64 columns: four words to expand for each thread, and four wgmmas. A batch
// is BATCH steps, and one token stage. While one batch runs, the next is expanded into the other half of the fragment
// registers, and the one after is read.
//
// A running wgmma takes over half of its scheduler's issue slots, so below some 160 tokens the other instructions set
// the pace. That is why narrow tiles spend registers on longer batches, and why no answer is needed soon after asking.

m4_define(`WGMMA', `
  wgmma.mma_async.sync.aligned.m64n`'EVAL($1)k16.f32.HALF.HALF
    REGS(sum, 0, ($1) / 2), REGS(fragment, 16 * BATCH * $2 + 4 * J, 4), REG(descriptor, J), IF(J + $2, 1, accumulating),
    1, 1, 0;')

// The descriptor of wgmma J: 128-byte swizzle, and 1024 bytes from 8 tokens to the next.
m4_define(`DESCRIBE', `
  add.u32 low, REG(token_descriptor, J / 4), EVAL(J % 4 * 2);
  mov.b64 REG(descriptor, J), {low, 0x40000040};')

// A long batch holds up its warp until most of it has run. Two warpgroups that mixed their batches would end them
// together, and then both expand while the tensor cores idle, so they take turns.
m4_define(`START_TURNS', `
  .reg .b32 own_turn, next_turn;
  shr.u32 next_turn, thread, 7;  // not `group', which would be moved out of a uniform register for every barrier
  add.u32 own_turn, next_turn, TURN_BARRIERS;
  sub.u32 next_turn, TURN_BARRIERS + 1, next_turn;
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
m4_define(`USUAL_WIDTH', `IF(IN_PLACE, 256, 128)')
m4_define(`MULTIPLY', `{
  .reg .b32 low;
  .reg .b64 descriptor<EVAL(4 * BATCH)>;
  FOR(`J', 4, `DESCRIBE')
  IF(WIDTH, `MULTIPLY_AT(WIDTH, $1)', `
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
issued:')
  IF(TAKES_TURNS, `bar.arrive next_turn, 256;')
  }')

m4_define(`OWN_SCALES', `
  IF(MODE == MODE_MX_BF16, `
  shr.u32 $1, $1, 1;
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  @is shl.b32 $1, $1, 2;
  selp.b32 step_scales, 8, 2, is;
  selp.b32 half_scales, 2, 4, is;', `
  mov.b32 step_scales, 4;
  mov.b32 half_scales, 8;')')

// FETCH(buffer, guard): the thread's 16 codes and their scale, for each side and step. Two batches of one step are
// only half a stage, and `half' says which; it stays 0 otherwise.
m4_define(`FETCH', `FOR(`I', BATCH, `{
  DEF(`STEP', BATCH * $1 + I)
  .reg .b32 at, offset;
  mad.lo.u32 at, half, 64, 32 * STEP;
  xor.b32 at, at, thread_codes;
  add.u32 at, at, weight_slot;
  IF(IN_PLACE, `FETCH_IN_ORDER(at, $2)', `FOR(`S', 2, `
  $2 ld.shared.v2.b32 REGS(code, 4 * STEP + 2 * S, 2), [at + S * 32 * 128];')')
  mad.lo.u32 offset, IF(STEP / 2, 1, half), half_scales, weight_slot;
  IF(STEP % 2, `add.u32 offset, offset, step_scales;')
  FOR(`S', 2, `
  add.u32 at, offset, REG(thread_scales, IF(MODE == MODE_MX_BF16, S, 0));
  $2 ld.shared.u8 REG(scale, 2 * STEP + S), [at + GROUP_ROWS * 128 + S * 32 * 16];')
  }')')

// Tiles of two warpgroups skip MXFP4's second multiplication unless a scale needs it.
m4_define(`EXPAND_BATCH', `{
  DEF(`HOPEFUL', MODE == MODE_MX_BF16 && GROUPS == 2)
  FOR(`I', BATCH, `
  DEF(`STEP', BATCH * $1 + I)
  IF(HOPEFUL, `FOR(`S', 2, `
  min.u32 REG(factor, S), REG(scale, 2 * STEP + S), MX_SMALL;
  MX_SMALL_FACTOR(REG(factor, S), REG(factor, S))')',
  `ANY_FACTORS(factor0, factor1, REG(scale, 2 * STEP), REG(scale, 2 * STEP + 1))')
  FOR(`WORD', 2, `FOR(`S', 2, `
  EXPAND(fragment, 16 * STEP + 8 * WORD + S, 2, REG(code, 4 * STEP + 2 * S + WORD), REG(factor, S), !IS_NV && !HOPEFUL, 0)')')')
  IF(HOPEFUL, `
  .reg .b32 peak;
  mov.b32 peak, 0;
  FOR(`I', 2 * BATCH, `
  max.u32 peak, peak, REG(scale, 2 * BATCH * $1 + I);')
  setp.gt.u32 is, peak, MX_SMALL;
  vote.sync.any.pred is, is, 0xFFFFFFFF;
  @!is bra.uni expanded;
  FOR(`I', 2 * BATCH, `
  MX_EXCESS(factor0, REG(scale, 2 * BATCH * $1 + I))
  FOR(`J', 8, `DEF(`AT', 16 * BATCH * $1 + I / 2 * 16 + 2 * J + I % 2)
  mul.rn.bf16x2 REG(fragment, AT), REG(fragment, AT), factor0;')')
expanded:')
  }')

// Takes the stage of tokens that was probed for, and probes for the next.
m4_define(`TAKE_TOKENS', `
  mov.b32 spent_barrier, token_barrier;
  mov.b32 token_barrier, next_barrier;
  mul.lo.u32 token_descriptor0, descriptor_stride, BATCH;
  mad.lo.u32 token_descriptor0, token_stage, token_descriptor0, first_descriptor;
  add.u32 token_descriptor1, token_descriptor0, descriptor_stride;
  NEXT_STAGE(token_stage, token_parity, token_stages)
  mad.lo.u32 next_barrier, token_stage, 8, base;
  mbarrier.test_wait.parity.shared::cta.b64 tokens_there, [next_barrier + SHARED_TOKENS_FULL], token_parity;')

// Moves on to the weights of the next two batches, and probes for them.
m4_define(`ADVANCE_WEIGHTS', `{
  .reg .pred wrapped;
  IF(BATCH == 1, `
  setp.ne.or.u32 stage_spent, half, 0, !more;
  xor.b32 half, half, 1;', `
  setp.eq.u32 stage_spent, 0, 0;')
  mov.b32 spent_weights, weight_barrier;
  @stage_spent add.u32 weight_stage, weight_stage, 1;
  setp.eq.u32 wrapped, weight_stage, weight_stages;
  selp.b32 weight_stage, 0, weight_stage, wrapped;
  @wrapped xor.b32 weight_parity, weight_parity, 1;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  mbarrier.test_wait.parity.shared::cta.b64 weights_there, [weight_barrier + SHARED_WEIGHTS_FULL], weight_parity;
  }')

// LOOP_OF(its one width, or 0 for any). Where there are two loops, each sets all the sums, to anything but a constant:
// ptxas would else move them between wgmmas, or through the uniform registers.
m4_define(`LOOP_OF', `{
  DEF(`WIDTH', $1)
  IF(OWN_WIDTH, `FOR(`I', IF(WIDTH, WIDTH, MOST_TOKENS) / 2, `mov.b32 REG(sum, I), thread_codes;')')
  .reg .pred more, stage_spent, weights_there, tokens_there, accumulating, usual_width;
  .reg .b32 half, weight_slot, weight_barrier, spent_weights;
  .reg .b32 token_barrier, spent_barrier, next_barrier, token_descriptor<2>;
  setp.eq.u32 usual_width, width_index, USUAL_WIDTH / 8 - 1;
  mov.b32 half, 0;
  mov.b32 token_barrier, 0;
  setp.ne.u32 accumulating, 0, 0;
  mad.lo.u32 next_barrier, token_stage, 8, base;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  FETCH(0)
even_batch_is_late:
  WAIT(next_barrier + SHARED_TOKENS_FULL, token_parity)
even_batch:
  FETCH(1)
  setp.gt.s32 more, steps, 2 * BATCH;
  ADVANCE_WEIGHTS
  TAKE_TOKENS
  IF(IN_PLACE, `EXPAND_BATCH_IN_ORDER(0)', `EXPAND_BATCH(0)')
  MULTIPLY(0)
  wgmma.wait_group.sync.aligned 1;
  bar.warp.sync 0xFFFFFFFF;
  and.pred is, accumulating, frees;
  FREE_TOKENS(spent_barrier, is)
  and.pred is, stage_spent, leader;
  @is mbarrier.arrive.shared::cta.b64 _, [spent_weights + SHARED_WEIGHTS_EMPTY];
  and.pred is, weights_there, tokens_there;
  and.pred is, is, more;
  @is bra.uni odd_batch;
  setp.le.s32 is, steps, BATCH;
  @is bra.uni drain;
  WAIT(next_barrier + SHARED_TOKENS_FULL, token_parity)
  @!more bra.uni odd_batch;
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
odd_batch:
  FETCH(0, @more)
  TAKE_TOKENS
  IF(IN_PLACE, `EXPAND_BATCH_IN_ORDER(1)', `EXPAND_BATCH(1)')
  MULTIPLY(1)
  wgmma.wait_group.sync.aligned 1;
  FREE_TOKENS(spent_barrier, frees)
  setp.eq.u32 accumulating, 0, 0;
  sub.s32 steps, steps, 2 * BATCH;
  and.pred is, tokens_there, more;
  @is bra.uni even_batch;
  @more bra.uni even_batch_is_late;
drain:
  wgmma.wait_group.sync.aligned 0;
  FREE_TOKENS(token_barrier, frees)
  IF(WIDTH, `FOR(`I', (MOST_TOKENS - WIDTH) / 2, `mov.b32 REG(sum, WIDTH / 2 + I), sum0;')')
  }')

// Reading in place, this width keeps the tensor cores busy only without the jumps. A loop costs 16 registers, which
// ptxas holds for its last wgmmas throughout the kernel, so there is room for no other.
m4_define(`OWN_WIDTH', `IF(IN_PLACE, IN_PLACE_OWN_TOKENS, 0)')
m4_define(`MAIN_LOOP', `IF(OWN_WIDTH, `{
  setp.eq.u32 is, width_index, OWN_WIDTH / 8 - 1;
  @is bra.uni own_width;
  LOOP_OF(0)
  bra.uni looped;
own_width:
  LOOP_OF(OWN_WIDTH)
looped:
  }', `LOOP_OF(0)')')
m4_divert(0)m4_dnl
