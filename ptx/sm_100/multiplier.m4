// The multiplier, one thread: copies each step's scales to tensor memory and issues its MMAs.
//
// The ISA orders a copy before a later MMA, but not an MMA before a later copy. So scales go round SLOTS slots, and a slot
// is rewritten only after the commit of the step that read it.

// ISSUE_STEP(kind, the MMAs that one word of scales serves, values in an MMA): stops where K ends, at a multiple of 64.
m4_define(`ISSUE_STEP', `FOR(`J', STEP_MMAS, `
  DEF(`WORD', J / $2)
  IF(J > 0 && J * $3 % 64 == 0, `
  setp.le.u32 test, k_left, EVAL(J * $3);
  @test bra step_issued;')
  IF(J % $2 == 0, `FOR(`I', TOKEN_PANELS, `
  add.u64 scale_tile, base, SCALE_TILE + EVAL((STAGE_TOKEN_SCALES + I * PANEL_BYTES + WORD * SCALE_TILE_BYTES) / 16);
  IF(I, @two_panels) tcgen05.cp.cta_group::1.32x128b.warpx4 [scales + EVAL(4 * (WORD * TOKEN_PANELS + I))], scale_tile;')
  FOR(`P', PRODUCTS, `
  add.u64 scale_tile, base, SCALE_TILE + EVAL((STAGE_WEIGHT_SCALES + P * PANEL_BYTES + WORD * SCALE_TILE_BYTES) / 16);
  tcgen05.cp.cta_group::1.32x128b.warpx4 [scales + EVAL(SLOT_WEIGHTS + 4 * (WORD * PRODUCTS + P))], scale_tile;')')
  add.u64 token_codes, base, SWIZZLED_CODES + EVAL((STAGE_TOKENS + J * MMA_K / 2) / 16);
  add.u32 instruction, first_instruction, EVAL(J % $2 * (4 / $2) * MMA_NEXT_SCALE);
  FOR(`P', PRODUCTS, `
  add.u64 operand, weights, EVAL(P * WEIGHT_BYTES / 16);
  tcgen05.mma.cta_group::1.$1 [sums + EVAL(P * SPAN)], operand, token_codes, instruction, [scales + EVAL(SLOT_WEIGHTS + 4 * (WORD * PRODUCTS + P))], [token_scales + EVAL(4 * WORD * TOKEN_PANELS)], accumulate;')
  add.u64 weights, weights, weight_advance;
  setp.eq.u32 accumulate, step, step;')')
{
  .reg .pred shuffled, copied_tokens, two_panels, accumulate;
  .reg .b64 weight_form, weight_advance, base, weights, operand, token_codes, scale_tile;
  .reg .b32 stage, parity, barriers, trailing_stage, trailing_parity, trailing_barriers, slot, slot_parity;
  .reg .b32 buffer, buffer_parity, buffer_barriers, sums, scales, token_scales, skew, first_instruction, instruction;
  .reg .b32 step, end_step, k, k_left, other;

  ld.param.u32 other, [arguments + JOB_WEIGHT_LAYOUT];
  setp.eq.u32 shuffled, other, LAYOUT_AITER;
  selp.b64 weight_form, SHUFFLED_CODES, SWIZZLED_CODES, shuffled;
  selp.b64 weight_advance, EVAL(WEIGHT_BYTES / STEP_MMAS / 16), EVAL(MMA_K / 2 / 16), shuffled;
  setp.eq.u32 copied_tokens, staged_token_panels, 0;
  mov.u32 stage, 0;
  mov.u32 parity, 0;
  mov.u32 trailing_stage, EVAL(STAGES - SLOTS);
  mov.u32 trailing_parity, 1;
  mov.u32 slot, 0;
  mov.u32 slot_parity, 0;
  mov.u32 buffer, 0;
  mov.u32 buffer_parity, 1;

next_tile:
  TAKE_RECORD(all_issued)
  ld.shared.v2.u32 {step, end_step}, [record + RECORD_FIRST_STEP];
  ld.shared.u32 k, [record + FACTS_K];
  mbarrier.arrive.shared::cta.b64 _, [record_barriers + RECORD_FREE];

  // A tile may start halfway down a panel that was copied whole. Its scales then start two columns in.
  and.b32 skew, token, EVAL(PANEL_ROWS - 1);
  selp.u32 skew, skew, 0, copied_tokens;
  add.u32 other, skew, tokens;
  setp.gt.u32 two_panels, other, PANEL_ROWS;
  shr.u32 skew, skew, 5;

  add.u32 other, tokens, 63;
  and.b32 other, other, -64;
  IF(WIDTH == 192, `
  // Such a start is known to work with N = 64 and N = 192.
  setp.ne.and.u32 test, skew, 0, two_panels;
  selp.u32 other, WIDTH, other, test;')
  shl.b32 other, other, MMA_N_SHIFT;
  selp.b32 first_instruction, MMA_BASE_MXFP8, MMA_BASE, mxfp8;
  or.b32 first_instruction, first_instruction, other;
  @!nvfp4 or.b32 first_instruction, first_instruction, MMA_E8M0;

  mad.lo.u32 sums, buffer, SHIFT, tmem;
  mad.lo.u32 buffer_barriers, buffer, 8, control;
  WAIT(buffer_barriers + SUMS_FREE, buffer_parity)
  IF(OVERLAP, `
  xor.b32 other, buffer, 1;
  WAIT(control + OVERLAP_FREE, other)')
  setp.ne.u32 accumulate, step, step;

next_step:
  mul.lo.u32 k_left, step, step_k;
  sub.u32 k_left, k, k_left;
  mad.lo.u32 barriers, stage, 8, control;
  mad.lo.u32 trailing_barriers, trailing_stage, 8, control;
  mad.lo.u32 scales, slot, SLOT_COLUMNS, tmem;
  add.u32 scales, scales, EVAL(PRODUCTS * SPAN);
  add.u32 token_scales, scales, skew;
  // In a cluster, the upper bits of a shared address name the CTA. A descriptor takes bits 4-17.
  mad.lo.u32 other, stage, STAGE_BYTES, stages;
  bfe.u32 other, other, 4, 14;
  cvt.u64.u32 base, other;
  or.b64 weights, base, weight_form;

  WAIT(trailing_barriers + STAGE_FREE, trailing_parity)
  WAIT(barriers + STAGE_FULL, parity)
  tcgen05.fence::after_thread_sync;
  @!nvfp4 bra mxfp4_step;
  ISSUE_STEP(kind::mxf4nvf4.block_scale.block16, 1, MMA_K)
  bra step_issued;
mxfp4_step:
  @mxfp8 bra mxfp8_step;
  ISSUE_STEP(kind::mxf4.block_scale.block32, 2, MMA_K)
  bra step_issued;
mxfp8_step:
  // Half a step is the second half of its window.
  setp.lt.u32 test, k_left, STEP_K_MXFP8;
  @test add.u64 weights, weights, EVAL(ROW_BYTES / 2 / 16);
  ISSUE_STEP(kind::mxf8f6f4.block_scale.block32, 4, EVAL(MMA_K / 2))
step_issued:
  IF(PAIRED, `{
    .reg .b16 both;
    mov.b16 both, 3;
    tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [barriers + STAGE_FREE], both;
  }', `
  tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [barriers + STAGE_FREE];')

  NEXT_STAGE(stage, parity, STAGES)
  NEXT_STAGE(trailing_stage, trailing_parity, STAGES)
  NEXT_STAGE(slot, slot_parity, SLOTS)
  add.u32 step, step, 1;
  setp.lt.u32 test, step, end_step;
  @test bra next_step;

  tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [buffer_barriers + SUMS_FULL];
  NEXT_STAGE(buffer, buffer_parity, 2)
  bra next_tile;
all_issued:
}
