m4_divert(-1)
// The main loop of sm90_eight_FORMAT_ROWSxTOKENS. Its contract, tiles, memory and barriers are those of
// ptx/sm_90/product.m4, but x is as round.m4 leaves it, and a token stage is two planes: 256 columns, as a weight stage is.
// A tile's last stage also brings its rows' scales.
//
// The tensor cores keep only 14 bits of a sum of 8-bit products, so each stage starts from zero in `partial', which is
// then added to the float32 `sum' under the stage's factor (tables.m4). A wide tile has no registers for all its partial
// sums, so it takes the even and then the odd octets of tokens, as two halves.
//
// One plane is looked up while the other is multiplied. A warp's own delays set the pace, so barriers are probed long
// before the answer is needed, and every multiple of 16 tokens has a loop of its own, with one jump to a stage.
//
// Of a stage's eight runs of 32 columns, lane 4g + t takes run 2t + h for plane h. Word w of a run goes to that plane's
// wgmma w.

DEF(`MOST_WHOLE_TOKENS', 128)
m4_define(`ROW_SCALES_AT', `EVAL(TOKENS_AT - EIGHT_ROW_SCALE_BYTES)')

// half_scales is the distance to the second plane's MXFP4 scale.
m4_define(`OWN_SCALES', `IF(IS_NV, `shl.b32 $1, $1, 2;', `{
  .reg .b32 odd;
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  and.b32 odd, $1, 1;
  @is mad.lo.u32 $1, odd, 7, $1;
  @!is shl.b32 $1, $1, 1;
  selp.b32 half_scales, 4, 1, is;
  }')')

// ROW_SCALE_SLOT(address, stage)
m4_define(`ROW_SCALE_SLOT', `
  shr.u32 $1, token_step_bytes, LOG2(STEP_BYTES / 4);
  mad.lo.u32 $1, $1, $2, base;')

// For the token warp, before it announces a stage.
m4_define(`COPY_ROW_SCALES', `{
  .reg .pred copies;
  .reg .b32 stages, scale_bytes, slot;
  .reg .b64 at;
  setp.le.and.s32 copies, steps, STEPS_PER_WEIGHT_STAGE, elected;
  ld.param.u32 stages, [problem + PROBLEM_K];
  DIVIDE_UP(stages, stages, STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
  mul.wide.u32 at, stages, x_rows;
  mad.lo.u64 at, at, 2 * STEP_BYTES, x;
  mad.wide.u32 at, first_row, 4, at;
  shl.b32 scale_bytes, tokens, 2;
  ROW_SCALE_SLOT(slot, stage)
  @copies fence.proxy.async.shared::cta;
  @copies mbarrier.expect_tx.shared::cta.b64 [barrier + SHARED_TOKENS_FULL], scale_bytes;
  @copies cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [slot + ROW_SCALES_AT], [at], scale_bytes,
    [barrier + SHARED_TOKENS_FULL];
  }')

// The lane's scales. NVFP4: the four bytes of scale<side>. MXFP4: scale<2 * side + plane>.
m4_define(`FETCH_SCALES', `FOR(`S', 2, `{
  .reg .b32 at;
  add.u32 at, weight_slot, REG(thread_scales, IF(IS_NV, 0, S));
  IF(IS_NV, `ld.shared.b32 REG(scale, S), [at + GROUP_ROWS * 128 + S * 32 * 16];', `FOR(`H', 2, `
  IF(H, `add.u32 at, at, half_scales;')
  ld.shared.u8 REG(scale, 2 * S + H), [at + GROUP_ROWS * 128 + S * 32 * 16];')')
  }')')

// FETCH_CODES(plane): code<4 * side + word>
m4_define(`FETCH_CODES', `{
  .reg .b32 at;
  xor.b32 at, own_codes, 16 * $1;
  add.u32 at, at, weight_slot;
  FOR(`S', 2, `
  ld.shared.v4.b32 REGS(code, 4 * S, 4), [at + S * 32 * 128];')
  }')

// FETCH_ENTRIES(plane): two words of `entry' for each side and block.
m4_define(`FETCH_ENTRIES', `FOR(`S', 2, `FOR(`B', RUN_SCALES, `
  FETCH_ENTRY(2 * (RUN_SCALES * S + B), S, RUN_SCALES * $1 + B)')')')

m4_define(`LOOK_UP_PLANE', `FOR(`J', 4, `FOR(`S', 2, `DEF(`AT', (4 * S + J) * RUN_SCALES / 4 * 2)
  LOOK_UP(REG(fragment, 16 * $1 + 4 * J + S), REG(fragment, 16 * $1 + 4 * J + 2 + S), REG(code, 4 * S + J),
    REG(entry, AT), REG(entry, AT + 1))')')')

// START_STAGE(`what frees the first plane's fragments'): from weights that have come to the first wgmma.
m4_define(`START_STAGE', `
  FETCH_SCALES
  FETCH_CODES(0)
  NEXT_STAGE(weight_stage, weight_parity, weight_stages)
  mad.lo.u32 token_barrier, token_stage, 8, base;
  mbarrier.test_wait.parity.shared::cta.b64 there, [token_barrier + SHARED_TOKENS_FULL], token_parity;
  shl.b32 stage_descriptor, descriptor_stride, 1;
  mad.lo.u32 stage_descriptor, token_stage, stage_descriptor, first_descriptor;
  IF(IS_NV, `CHOOSE_NV_TABLES', `CHOOSE_MX_TABLES')
  FETCH_ENTRIES(0)
  $1
  LOOK_UP_PLANE(0)
  FETCH_CODES(1)
  IF(!IS_NV, `FETCH_ENTRIES(1)')')

// MULTIPLY_PLANE(half, plane). The descriptors have a 128-byte swizzle, and 1024 bytes from 8 tokens to the next.
m4_define(`MULTIPLY_PLANE', `{
  .reg .b32 first, low;
  .reg .b64 descriptor<4>;
  mad.lo.u32 first, descriptor_stride, $2, stage_descriptor;
  FOR(`J', 4, `
  add.u32 low, first, EVAL(64 * $1 + 2 * J);
  mov.b64 REG(descriptor, J), {low, 0x40000000 + EVAL(64 * HALVES)};')
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  wgmma.mma_async.sync.aligned.m64n`'EVAL(2 * PARTIALS)k32.f32.IF(IS_NV, e4m3, e5m2).e4m3
    REGS(partial, 0, PARTIALS), REGS(fragment, 16 * $2 + 4 * J, 4), REG(descriptor, J), EVAL(J + $2 > 0), 1, 1;')
  wgmma.commit_group.sync.aligned;
  }')

// PROMOTE(half)
m4_define(`PROMOTE', `FOR(`V', PARTIALS, `DEF(`AT', (V / 4 * HALVES + $1) * 4 + V % 4)
  fma.rn.f32 REG(sum, AT), REG(partial, V), REG(factor, V / 2 % 2), REG(sum, AT);')')

// LOOP_OF(tokens). No wgmma is under way at its head, or ptxas would give each loop fragment registers of its own.
m4_define(`LOOP_OF', `{
  DEF(`HALVES', 1 + ($1 > MOST_WHOLE_TOKENS))
  DEF(`PARTIALS', ($1) / 2 / HALVES)
  .reg .f32 partial<PARTIALS>;
  CLEAR(sum, 0, ($1) / 2)
tokens_are_late:
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
next_stage:
  .pragma "nounroll";
  COPY(factor, 0, next_factor, 0, 2)
  IF(IS_NV, `FETCH_ENTRIES(1)')  // twice as many, which have no registers sooner
  MULTIPLY_PLANE(0, 0)
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [weight_barrier + SHARED_WEIGHTS_EMPTY];
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  mbarrier.test_wait.parity.shared::cta.b64 there, [weight_barrier + SHARED_WEIGHTS_FULL], weight_parity;
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 more, steps, 0;
  LOOK_UP_PLANE(1)
  MULTIPLY_PLANE(0, 1)
  IF(HALVES == 2, `wgmma.wait_group.sync.aligned 0;
  PROMOTE(0)
  MULTIPLY_PLANE(1, 0)
  MULTIPLY_PLANE(1, 1)')
  and.pred is, more, there;
  @!is bra.uni weights_are_late;
weights_there:
  mov.b32 spent_barrier, token_barrier;
  NEXT_STAGE(token_stage, token_parity, token_stages)
  START_STAGE(`wgmma.wait_group.sync.aligned 1;')
  wgmma.wait_group.sync.aligned 0;
  FREE_TOKENS(spent_barrier, frees)
  PROMOTE(HALVES - 1)
  @there bra.uni next_stage;
  bra.uni tokens_are_late;
weights_are_late:
  @!more bra.uni last_stage;
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  bra.uni weights_there;
last_stage:
  wgmma.wait_group.sync.aligned 0;
  PROMOTE(HALVES - 1)
  CLEAR(sum, ($1) / 2, (MOST_TOKENS - ($1)) / 2)
  bra.uni summed;
  }')

m4_define(`APPLY_ROW_SCALES', `{
  .reg .b32 at, own, of_row<2>;
  ROW_SCALE_SLOT(at, token_stage)
  and.b32 own, thread, 3;
  mad.lo.u32 at, own, 8, at;
  FOR(`J', MOST_TOKENS / 8, `
  setp.ge.u32 is, width_index, J;
  CLEAR(of_row, 0, 2)
  @is ld.shared.v2.f32 {of_row0, of_row1}, [at + EVAL(ROW_SCALES_AT + 32 * J)];
  FOR(`V', 4, `
  mul.rn.f32 REG(sum, 4 * J + V), REG(sum, 4 * J + V), REG(of_row, V % 2);')')
  bar.warp.sync ALL_LANES;
  }')

m4_define(`MAIN_LOOP', `{
  DEF(`RUN_SCALES', IF(IS_NV, 2, 1))
  .reg .pred there, more;
  .reg .b32 own_codes, row_lanes, weight_slot, weight_barrier, token_barrier, spent_barrier, stage_descriptor, loop;
  .reg .b32 table<2>, entry<8>, next_factor<2>;
  and.b32 own_codes, thread, 3;
  shl.b32 own_codes, own_codes, 1;
  lop3.b32 own_codes, own_codes, position, 7, 0x28;  // (a ^ b) & c
  bfi.b32 own_codes, position, own_codes, 3, 5;
  shl.b32 own_codes, own_codes, 4;
  and.b32 row_lanes, thread, 28;
  shl.b32 row_lanes, 15, row_lanes;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  START_STAGE
  shr.u32 loop, width_index, 1;
loops: .branchtargets FOR(`W', MOST_TOKENS / 16, `IF(W, `, ')REG(tokens_, 16 * W + 16)');
  brx.idx.uni loop, loops;
  FOR(`W', MOST_TOKENS / 16, `
REG(tokens_, 16 * W + 16):
  LOOP_OF(16 * W + 16)')
summed:
  APPLY_ROW_SCALES
  FREE_TOKENS(token_barrier, frees)
  NEXT_STAGE(token_stage, token_parity, token_stages)
  }')
m4_divert(0)m4_dnl
