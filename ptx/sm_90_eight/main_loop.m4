m4_divert(-1)
// The main loop of sm90_eight_FORMAT_ROWSxTOKENS. Its contract, tiles, memory and barriers are those of
// ptx/sm_90/product.m4, but x is as round.m4 leaves it, and a token stage is two planes: 256 columns, as a weight stage is.
//
// The tensor cores keep only 14 bits of a sum of 8-bit products, so each stage starts from zero in `partial', which is
// then added to the float32 `sum' under the stage's factor (tables.m4). A warpgroup does that, and looks up its next
// weights, while the other one multiplies.
//
// Of a stage's eight runs of 32 columns, lane 4g + t takes run 4 * (t / 2) + 2h + t % 2 for plane h, which spreads the
// banks. Word w of a run goes to that plane's wgmma w.

m4_define(`WGMMA', `
  wgmma.mma_async.sync.aligned.m64n`'EVAL($1)k32.f32.IF(IS_NV, e4m3, e5m2).e4m3
    REGS(partial, 0, ($1) / 2), REGS(fragment, 4 * J, 4), REG(descriptor, J), IF(J, 1, never), 1, 1;')

// half_scales is the distance to the second plane's.
m4_define(`OWN_SCALES', `{
  .reg .b32 low, high;
  SPLIT_BITS(high, low, $1, 1)
  mad.lo.u32 $1, high, 4, low;
  IF(IS_NV, `shl.b32 $1, $1, 1;
  mov.b32 half_scales, 4;', `
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  mad.lo.u32 high, low, 2, high;
  @is shl.b32 $1, high, 1;
  selp.b32 half_scales, 8, 2, is;')
  }')

// code<8 * side + 4 * plane + word>, and scale<RUN_SCALES * (2 * side + plane) + block>
m4_define(`FETCH_STAGE', `{
  .reg .b32 at;
  FOR(`S', 2, `FOR(`H', 2, `
  add.u32 at, weight_slot, REG(thread_scales, IF(IS_NV, 0, S));
  IF(H, `add.u32 at, at, half_scales;')
  FOR(`B', RUN_SCALES, `
  ld.shared.u8 REG(scale, RUN_SCALES * (2 * S + H) + B), [at + GROUP_ROWS * 128 + S * 32 * 16 + B];')')')
  FOR(`H', 2, `
  xor.b32 at, own_codes, 32 * H;
  add.u32 at, at, weight_slot;
  FOR(`S', 2, `
  ld.shared.v4.b32 REGS(code, 8 * S + 4 * H, 4), [at + S * 32 * 128];')')
  }')

m4_define(`LOOK_UP_STAGE', `{
  .reg .b32 table<2>, entry<2>;
  IF(IS_NV, `CHOOSE_NV_TABLES', `CHOOSE_MX_TABLES')
  FOR(`S', 2, `FOR(`J', 8, `
  IF(J * RUN_SCALES % 4 == 0, `ENTRY_OF(entry, REG(table, S), REG(scale, (8 * S + J) * RUN_SCALES / 4))')
  LOOK_UP(REG(fragment, 4 * J + S), REG(fragment, 4 * J + 2 + S), REG(code, 8 * S + J), entry)')')
  }')

// PROMOTE(first, count)
m4_define(`PROMOTE', `FOR(`V', $2, `
  fma.rn.f32 REG(sum, $1 + V), REG(partial, $1 + V), REG(factor, V / 2 % 2), REG(sum, $1 + V);')')

m4_define(`MAIN_LOOP', `{
  DEF(`RUN_SCALES', IF(IS_NV, 2, 1))
  DEF(`NARROW_SUMS', MOST_TOKENS / 16 * 4)
  .reg .pred narrow, never;
  .reg .f32 partial<EVAL(MOST_TOKENS / 2)>;
  .reg .b32 own_codes, row_lanes, weight_slot, barrier, token_barrier, token_descriptor<2>;
  lop3.b32 own_codes, position, thread, 2, 0x78;  // a ^ b & c
  and.b32 row_lanes, position, 31;
  shl.b32 own_codes, own_codes, 5;
  bfi.b32 own_codes, thread, own_codes, 4, 1;
  bfi.b32 own_codes, row_lanes, own_codes, 7, 25;
  and.b32 row_lanes, thread, 28;
  shl.b32 row_lanes, 15, row_lanes;
  setp.lt.u32 narrow, width_index, NARROW_SUMS / 4;
  setp.ge.u32 never, width_index, MOST_TOKENS;  // with a constant, ptxas gives each width sums of its own
  CLEAR(sum, 0, MOST_TOKENS / 2)
  CLEAR(partial, 0, MOST_TOKENS / 2)
  CLEAR(factor, 0, 2)
next_stage:
  WEIGHT_STAGE(weight_slot, barrier, weight_stage)
  WAIT(barrier + SHARED_WEIGHTS_FULL, weight_parity)
  FETCH_STAGE
  mad.lo.u32 token_barrier, token_stage, 8, base;
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
  // The stage before is added while those loads are on their way.
  @narrow bra.uni promote_narrow;
  PROMOTE(NARROW_SUMS, MOST_TOKENS / 2 - NARROW_SUMS)
promote_narrow:
  PROMOTE(0, NARROW_SUMS)
  LOOK_UP_STAGE
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared::cta.b64 _, [barrier + SHARED_WEIGHTS_EMPTY];
  NEXT_STAGE(weight_stage, weight_parity, weight_stages)
  shl.b32 token_descriptor0, descriptor_stride, 1;
  mad.lo.u32 token_descriptor0, token_stage, token_descriptor0, first_descriptor;
  add.u32 token_descriptor1, token_descriptor0, descriptor_stride;
  MULTIPLY(0)
  NEXT_STAGE(token_stage, token_parity, token_stages)
  sub.s32 steps, steps, STEPS_PER_WEIGHT_STAGE;
  wgmma.wait_group.sync.aligned 0;
  @leader mbarrier.arrive.shared::cta.b64 _, [token_barrier + SHARED_TOKENS_EMPTY];
  setp.gt.s32 is, steps, 0;
  @is bra.uni next_stage;
  PREFETCH_ROW_SCALES
  PROMOTE(0, MOST_TOKENS / 2)
  }')

// The finish would else wait for L2 in every pass.
m4_define(`PREFETCH_ROW_SCALES', `{
  .reg .b32 row;
  .reg .b64 address;
  AWAIT_ROWS(1)
  mad.lo.u32 row, lane, 8, first_row;
  setp.lt.u32 is, row, keep_end;
  ld.param.u64 address, [problem + PROBLEM_FINISH + FINISH_A_MULTIPLIERS + REALS_DATA];
  ADD_STRIDES(address, stack, .param, problem + PROBLEM_FINISH + FINISH_A_MULTIPLIERS + REALS_ENTRY_STRIDE)
  mad.wide.u32 address, row, 4, address;
  @is prefetch.global.L1 [address];
  }')
m4_divert(0)m4_dnl
