m4_divert(-1)
// Two consumer warpgroups that share 64 weight rows. A lone one would leave the tensor cores idle while it expands, so
// they take turns: twin g has half g of every weight stage, and every second stage of tokens, from stage g. At the end
// each gives the other its sums of every second pass.

// Reads the twin's half of the next weight stage.
m4_define(`TWIN_FETCH', `
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  FETCH(0)
  NEXT_STAGE(weight_stage, weight_parity, weight_stages)')

m4_define(`TWIN_LOOP', `{
  .reg .pred accumulating, more;
  .reg .b32 half, own_steps, weight_slot, weight_barrier, token_barrier, token_descriptor<2>;
  mov.b32 half, group;
  mad.lo.s32 own_steps, group, -BATCH, steps;
  setp.ne.u32 accumulating, 0, 0;
  TWIN_FETCH
next_batch:
  EXPAND_BATCH(0)
  bar.warp.sync 0xFFFFFFFF;
  @leader mbarrier.arrive.shared::cta.b64 _, [weight_barrier + SHARED_WEIGHTS_EMPTY];
  add.u32 token_barrier, token_stage, group;
  mul.lo.u32 token_descriptor0, descriptor_stride, BATCH;
  mad.lo.u32 token_descriptor0, token_barrier, token_descriptor0, first_descriptor;
  add.u32 token_descriptor1, token_descriptor0, descriptor_stride;
  mad.lo.u32 token_barrier, token_barrier, 8, base;
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
  // Where K ends within the first half, the stage of the second twin is empty.
  setp.le.s32 is, own_steps, 0;
  @is bar.sync own_turn, 256;
  @is bar.arrive next_turn, 256;
  @is bra.uni multiplied;
  MULTIPLY(0)
  setp.eq.u32 accumulating, 0, 0;
multiplied:
  add.u32 token_stage, token_stage, 1;
  NEXT_STAGE(token_stage, token_parity, token_stages)
  sub.s32 own_steps, own_steps, 2 * BATCH;
  sub.s32 steps, steps, 2 * BATCH;
  setp.gt.s32 more, steps, 0;
  @!more bra.uni fetched;
  TWIN_FETCH
fetched:
  wgmma.wait_group.sync.aligned 0;
  @leader mbarrier.arrive.shared::cta.b64 _, [token_barrier + SHARED_TOKENS_EMPTY];
  @more bra.uni next_batch;
  @accumulating bra.uni has_sums;
  FOR(`I', MOST_TOKENS / 2, `
  mov.b32 REG(sum, I), 0;')
has_sums:
  }')

// FOLD_PASS(twin): of passes 2P and 2P + 1, gives away the other's and adds up its own, as pass P.
m4_define(`FOLD_PASS', `
  FOR(`V', 4, `
  st.shared.v4.f32 [to + SHARED_CORNERS + 512 * V], REGS(sum, 32 * P + 16 * (1 - $1) + 4 * V, 4);')
  bar.sync CONSUMERS_BARRIER, 256;
  FOR(`V', 4, `
  ld.shared.v4.f32 REGS(part, 0, 4), [from + SHARED_CORNERS + 512 * V];
  FOR(`I', 4, `
  add.rn.f32 REG(folded, 16 * P + 4 * V + I), REG(sum, 32 * P + 16 * $1 + 4 * V + I), REG(part, I);')')')

// The sums go by way of the corners, which the turns have shown to be free and the last barrier leaves so.
m4_define(`FOLD_TWINS', `{
  .reg .b32 to, from;
  .reg .f32 part<4>;
  and.b32 from, thread, 31;
  mad.lo.u32 from, from, 16, base;
  mad.lo.u32 to, warp, CORNER_BYTES, from;
  xor.b32 token, warp, 4;
  mad.lo.u32 from, token, CORNER_BYTES, from;
  FOR(`TWIN', 2, `{
  IF(TWIN == 0, `setp.ne.u32 is, group, 0;
  @is bra.uni second_twin;')
  FOR(`P', MOST_PASSES, `
  IF(P, `setp.le.u32 is, passes, P;
  @is bra.uni all_folded;
  bar.sync CONSUMERS_BARRIER, 256;')
  FOLD_PASS(TWIN)')
  bra.uni all_folded;
  }
  IF(TWIN == 0, `second_twin:')')
all_folded:
  bar.sync CONSUMERS_BARRIER, 256;
  }')
m4_divert(0)m4_dnl
