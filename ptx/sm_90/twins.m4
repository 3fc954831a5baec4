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

// Where K ends within the first half, the last stage of the second twin is empty, and it only passes its turn on.
m4_define(`TWIN_LOOP', `{
  DEF(`WIDTH', 0)
  .reg .pred accumulating, is_usual, usual_width, more;
  .reg .b32 half, first_half, weight_slot, weight_barrier, token_barrier, token_descriptor<2>;
  mov.b32 half, 0;
  FOR(`S', IF(MODE == MODE_MX_BF16, 2, 1), `
  mad.lo.u32 REG(thread_scales, S), group, half_scales, REG(thread_scales, S);')
  mul.lo.u32 first_half, group, BATCH;
  setp.eq.u32 is_usual, tokens, USUAL_WIDTH;
  setp.eq.u32 accumulating, 0, 0;
  CLEAR(sum, 0, MOST_TOKENS / 2)
  TWIN_FETCH
next_batch:
  EXPAND_BATCH(0)
  mul.lo.u32 token_descriptor0, descriptor_stride, BATCH;
  mad.lo.u32 token_descriptor0, token_stage, token_descriptor0, first_descriptor;
  add.u32 token_descriptor1, token_descriptor0, descriptor_stride;
  mad.lo.u32 token_barrier, token_stage, 8, base;
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
  setp.gt.and.s32 usual_width, steps, first_half, is_usual;
  MULTIPLY(0, `setp.le.s32 is, steps, first_half;
  @is bar.sync own_turn, 256;
  @is bra.uni issued;')
  bar.warp.sync 0xFFFFFFFF;
  @leader mbarrier.arrive.shared::cta.b64 _, [weight_barrier + SHARED_WEIGHTS_EMPTY];
  add.u32 token_stage, token_stage, 2;
  setp.ge.u32 is, token_stage, token_stages;
  selp.b32 token_stage, group, token_stage, is;
  @is xor.b32 token_parity, token_parity, 1;
  sub.s32 steps, steps, 2 * BATCH;
  setp.gt.s32 more, steps, 0;
  @!more bra.uni fetched;
  TWIN_FETCH
fetched:
  wgmma.wait_group.sync.aligned 0;
  @leader mbarrier.arrive.shared::cta.b64 _, [token_barrier + SHARED_TOKENS_EMPTY];
  @more bra.uni next_batch;
  }')

// FOLD_TWINS(passes): of passes 2P and 2P + 1, a twin leaves the other's in its own corners, and adds up its own as
// folded pass P. It then has the other's corners for its stores. The widest tile has one pass more than fits, which
// the second twin sends afterwards.
m4_define(`FOLD_TWINS', `{
  .reg .pred is_twin<2>;
  .reg .b32 to, from;
  and.b32 from, thread, 31;
  mad.lo.u32 from, from, 16, base;
  mad.lo.u32 to, warp, CORNER_BYTES, from;
  mad.lo.u32 from, other_warp, CORNER_BYTES, from;
  setp.eq.u32 is_twin0|is_twin1, group, 0;
  DEF(`AT_ONCE', MIN($1, CORNER_BYTES / 2048))
  FOR(`P', AT_ONCE, `FOR(`TWIN', 2, `FOR(`V', 4, `
  @REG(is_twin, TWIN) st.shared.v4.f32 [to + EVAL(SHARED_CORNERS + 2048 * P + 512 * V)],
    REGS(sum, 32 * P + 16 * (1 - TWIN) + 4 * V, 4);')')')
  FOR(`P', AT_ONCE, `FOR(`V', 16, `
  selp.f32 REG(folded, 16 * P + V), REG(sum, 32 * P + V), REG(sum, 32 * P + 16 + V), is_twin0;')')
  bar.sync CONSUMERS_BARRIER, 256;
  ADD_PART(folded, 0, 16 * AT_ONCE, .shared, from + SHARED_CORNERS, 512)
  IF($1 > AT_ONCE, `FOR(`V', 4, `
  @is_twin1 st.shared.v4.f32 [from + EVAL(SHARED_CORNERS + 512 * V)], REGS(sum, 32 * AT_ONCE + 4 * V, 4);')
  COPY(folded, 16 * AT_ONCE, sum, 32 * AT_ONCE, 16)
  bar.sync CONSUMERS_BARRIER, 256;
  selp.b32 from, to, from, is_twin0;
  ADD_PART(folded, 16 * AT_ONCE, 16, .shared, from + SHARED_CORNERS, 512)
  bar.sync CONSUMERS_BARRIER, 256;')
  // Left unset, the other passes would hold registers through the whole main loop.
  CLEAR(folded, 16 * $1, 16 * (MOST_PASSES - $1))
  bar.warp.sync 0xFFFFFFFF;
  }')
m4_divert(0)m4_dnl
