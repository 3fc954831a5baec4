m4_divert(-1)
// The main loop of sm90_eight_FORMAT_ROWSxTOKENS. Its contract, tiles, memory and barriers are those of
// ptx/sm_90/product.m4, but x is as round.m4 leaves it, and a token stage is two planes: 256 columns, as a weight stage is.
//
// The tensor cores keep only 14 bits of a sum of 8-bit products, so each stage starts from zero in `partial', which is
// then added to the float32 `sum' under the stage's factor (tables.m4). A wide tile has no registers for all its partial
// sums, so it takes the even and then the odd octets of tokens, as two halves.
//
// One plane is looked up while the other is multiplied, and the next stage's tables are chosen beside the second.
// Every multiple of 16 tokens has a loop of its own, and so do the commonest other multiples of 8.
//
// Of a stage's eight runs of 32 columns, lane 4g + t takes run 2t + h for plane h. Word w of a run goes to that plane's
// wgmma w.

m4_define(`HAS_LOOP', `EVAL(($1) % 16 == 0 || ($1) > LEAST_FINE_TOKENS && ($1) < MOST_WHOLE_TOKENS)')

// half_scales is the distance to the second plane's MXFP4 scale.
m4_define(`OWN_SCALES', `IF(IS_NV, `shl.b32 $1, $1, 2;', `{
  .reg .b32 odd;
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  and.b32 odd, $1, 1;
  @is mad.lo.u32 $1, odd, 7, $1;
  @!is shl.b32 $1, $1, 1;
  selp.b32 half_scales, 4, 1, is;
  }')')

// The lane's scales. NVFP4: the four bytes of scale<side>. MXFP4: scale<2 * side + plane>.
m4_define(`FETCH_SCALES', `IF(IS_NV, `FOR(`S', 2, `{
  .reg .b32 at;
  add.u32 at, weight_slot, thread_scales0;
  ld.shared.b32 REG(scale, S), [at + GROUP_ROWS * 128 + S * 32 * 16];
  }')', `FOR(`H', 2, `{
  .reg .b32 at, slot;
  xor.b32 slot, weight_slot, odd_scales;
  IF(H, `xor.b32 slot, slot, half_scales;')
  FOR(`S', 2, `
  add.u32 at, slot, REG(thread_scales, S);
  ld.shared.u8 REG(scale, 2 * S + H), [at + GROUP_ROWS * 128 + S * 32 * 16];')
  }')
  xor.b32 odd_scales, odd_scales, mapped_scales;')')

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

m4_define(`CHOOSE_TABLES', `IF(IS_NV, `CHOOSE_NV_TABLES', `CHOOSE_MX_TABLES')')

// START_STAGE(`what frees the fragments of the first plane'): from a stage's first codes and entries to its first wgmma.
// The wait at its end also keeps ptxas from putting off the look-ups until after the next wait for the tensor cores.
m4_define(`START_STAGE', `{
  NEXT_STAGE(weight_stage, weight_parity, weight_stages)
  WEIGHT_STAGE(next_slot, next_barrier, weight_stage)
  mbarrier.test_wait.parity.shared::cta.b64 weights_there, [next_barrier + SHARED_WEIGHTS_FULL], weight_parity;
  mad.lo.u32 token_barrier, token_stage, 8, base;
  mbarrier.test_wait.parity.shared::cta.b64 is, [token_barrier + SHARED_TOKENS_FULL], token_parity;
  mad.lo.u32 stage_descriptor, token_stage, stage_stride, first_descriptor;
  $1
  LOOK_UP_PLANE(0)
  FETCH_CODES(1)
  IF(!IS_NV, `FETCH_ENTRIES(1)')
  @is bra.uni started;
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
started:
  }')

// MULTIPLY_PLANE(half, plane). The descriptors have a 128-byte swizzle, and step over the other plane and half.
// The tensor cores undo LOOK_UP's negation.
m4_define(`MULTIPLY_PLANE', `{
  .reg .b32 low;
  .reg .b64 descriptor<4>;
  FOR(`J', 4, `
  add.u32 low, stage_descriptor, EVAL(128 * $1 + 64 * $2 + 2 * J);
  mov.b64 REG(descriptor, J), {low, 0x40000000 + EVAL(128 * HALVES)};')
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  wgmma.mma_async.sync.aligned.m64n`'EVAL(2 * PARTIALS)k32.f32.IF(IS_NV, e4m3, e5m2).e4m3
    REGS(partial, 0, PARTIALS), REGS(fragment, 16 * $2 + 4 * J, 4), REG(descriptor, J), EVAL(J + $2 > 0), -1, 1;')
  wgmma.commit_group.sync.aligned;
  }')

// PROMOTE(half): side by side, so that a factor is read from the register file less often.
m4_define(`PROMOTE', `FOR(`S', 2, `FOR(`J', PARTIALS / 4, `FOR(`E', 2, `DEF(`AT', 4 * (J * HALVES + $1) + 2 * S + E)
  fma.rn.f32 REG(sum, AT), REG(partial, 4 * J + 2 * S + E), REG(factor, S), REG(sum, AT);')')')')

// END_SUMS(tokens): the last promotion, and the rows' scales. A filler has none.
m4_define(`END_SUMS', `{
  .reg .b32 at, own, of_row<EVAL(($1) / 4)>;
  ROW_SCALE_SLOT(at, token_stage)
  and.b32 own, thread, 3;
  mad.lo.u32 at, own, 8, at;
  setp.eq.u32 is, width_index, EVAL(($1) / 8 - 1);
  CLEAR(of_row, ($1) / 4 - 2, 2)
  wgmma.wait_group.sync.aligned 0;
  PROMOTE(HALVES - 1)
  FOR(`J', ($1) / 8, `
  IF(8 * J + 8 == $1, `@is') ld.shared.v2.f32 REGS(of_row, 2 * J, 2), [at + EVAL(ROW_SCALES_AT + 32 * J)];
  FOR(`V', 4, `
  mul.rn.f32 REG(sum, 4 * J + V), REG(sum, 4 * J + V), REG(of_row, 2 * J + V % 2);')')
  CLEAR(sum, ($1) / 2, (MOST_TOKENS - ($1)) / 2)
  }')

m4_define(`FREE_WEIGHTS', `
  bar.warp.sync ALL_LANES;
  @$1 mbarrier.arrive.shared::cta.b64 _, [weight_barrier + SHARED_WEIGHTS_EMPTY];')

// LOOP_OF(tokens). No wgmma is under way at its head, or ptxas would give each loop fragment registers of its own.
// The wait for the next weights also keeps the look-ups behind all four wgmmas of the first plane. The last stage
// reads its own weights again in their place.
m4_define(`LOOP_OF', `{
  DEF(`HALVES', 1 + ($1 > MOST_WHOLE_TOKENS))
  DEF(`PARTIALS', ($1) / 2 / HALVES)
  .reg .f32 partial<PARTIALS>;
  CLEAR(sum, 0, ($1) / 2)
next_stage:
  .pragma "nounroll";
  // Reading the factors only now lets the widest tile choose its tables later, which suits it alone.
  IF(IS_NV || $1 < MOST_TOKENS, `COPY(factor, 0, next_factor, 0, 2)', `FOR(`S', 2, `
  ld.shared.f32 REG(factor, S), [REG(table, S) + TABLE_AT + MX_FACTORS_AT];')')
  IF(IS_NV, `FETCH_ENTRIES(1)')  // twice as many, which have no registers sooner
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  setp.gt.s32 more, steps, 0;
  MULTIPLY_PLANE(0, 0)
  and.pred is, more, leader;
  FREE_WEIGHTS(is)
  @more mov.b32 weight_slot, next_slot;
  @more mov.b32 weight_barrier, next_barrier;
  @weights_there bra.uni weights_have_come;
  @!more bra.uni weights_have_come;
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
weights_have_come:
  FETCH_SCALES
  CHOOSE_TABLES
  LOOK_UP_PLANE(1)
  MULTIPLY_PLANE(0, 1)
  FETCH_CODES(0)
  FETCH_ENTRIES(0)
  IF(HALVES == 2, `wgmma.wait_group.sync.aligned 0;
  PROMOTE(0)
  MULTIPLY_PLANE(1, 0)
  MULTIPLY_PLANE(1, 1)')
  @!more bra.uni last_stage;
  mov.b32 spent_barrier, token_barrier;
  NEXT_STAGE(token_stage, token_parity, token_stages)
  START_STAGE(`wgmma.wait_group.sync.aligned 1;')
  wgmma.wait_group.sync.aligned 0;
  FREE_TOKENS(spent_barrier, frees)
  PROMOTE(HALVES - 1)
  bra.uni next_stage;
last_stage:
  FREE_WEIGHTS(leader)
  END_SUMS($1)
  bra.uni summed;
  }')

// It leaves the last stage of tokens for results.m4 to free.
m4_define(`MAIN_LOOP', `{
  DEF(`RUN_SCALES', IF(IS_NV, 2, 1))
  .reg .pred weights_there, more;
  .reg .b32 own_codes, row_lanes, weight_slot, weight_barrier, next_slot, next_barrier, token_barrier, spent_barrier;
  .reg .b32 stage_stride, stage_descriptor, table<2>, entry<8>, next_factor<2>, ones, sign_bit;
  // For LOOK_UP. With zeros in them that it cannot see, ptxas keeps them in registers, and makes no shift of sign_bit.
  and.b32 sign_bit, token_step_bytes, 1;
  add.u32 sign_bit, sign_bit, 0x80;
  shr.u32 ones, thread, 9;
  add.u32 ones, ones, 0x01010101;
  and.b32 own_codes, thread, 3;
  shl.b32 own_codes, own_codes, 1;
  lop3.b32 own_codes, own_codes, position, 7, 0x28;  // (a ^ b) & c
  bfi.b32 own_codes, position, own_codes, 3, 5;
  shl.b32 own_codes, own_codes, 4;
  and.b32 row_lanes, thread, 28;
  shl.b32 row_lanes, 15, row_lanes;
  .reg .b32 odd_scales, mapped_scales;  // see codes.m4
  HAS_BITS(is, .param, arguments + PRODUCT_MAPS_CODES, MAPS_SCALES)
  selp.b32 mapped_scales, 8, 0, is;
  mov.b32 odd_scales, 0;
  mul.lo.u32 stage_stride, descriptor_stride, PLANE_STEPS;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  FETCH_SCALES
  FETCH_CODES(0)
  CHOOSE_TABLES
  FETCH_ENTRIES(0)
  START_STAGE
loops: .branchtargets FOR(`W', MOST_TOKENS / 8, `IF(W, `, ')REG(tokens_, 8 * W + 16 - 8 * HAS_LOOP(8 * W + 8))');
  brx.idx.uni width_index, loops;
  FOR(`W', MOST_TOKENS / 8, `IF(HAS_LOOP(8 * W + 8), `
REG(tokens_, 8 * W + 8):
  LOOP_OF(8 * W + 8)')')
summed:
  bar.warp.sync ALL_LANES;
  }')
m4_divert(0)m4_dnl
