m4_divert(-1)
// A single kernel's main loop: a warp copies its own steps, and multiplies them by its team's row.

// PLACE_UNIT(position, span, unit)
m4_define(`PLACE_UNIT', `
  ARGUMENT(at, SINGLE_SPAN_INVERSE)
  shl.b32 $1, $3, 1;
  mul.hi.u32 $1, $1, at;
  ARGUMENT(at, SINGLE_SPANS)
  mul.lo.u32 at, at, $1;
  sub.u32 $2, $3, at;')

m4_define(`AIM_COPIES', `
  FOR(`S', 2, `
  SIDE_ORIGIN(REG(codes, S), CODE_PLANE, S)
  SIDE_ORIGIN(REG(scales, S), SCALE_PLANE, S)')
  shr.u32 next_unit, lane, 3;
  mad.lo.u32 next_unit, member, STEP_UNITS / 2, next_unit;
  shl.b32 next_unit, next_unit, 1;')

// COPY_STEP(stage): the warp's next, with zeros for what lies outside the block's share. Eight lanes copy the codes of
// two units, and each of their quads the scales of one, counted from the aligned word in which they start.
m4_define(`COPY_STEP', `{
  .reg .pred absent, past_k;
  .reg .b32 position<2>, span<2>, column, pitch, limit, size, far, to;
  .reg .b64 from;
  PLACE_UNIT(position0, span0, next_unit)
  setp.lt.s32 is, position0, live_positions;
  vote.sync.any.pred is, is, ALL_LANES;
  @!is bra.uni copied;
  add.u32 span1, next_unit, 1;
  PLACE_UNIT(position1, span1, span1)
  ld.param.v2.u32 {pitch, limit}, [arguments + CODE_PLANE + PLANE_PITCH];
  FOR(`I', 2, `
  and.b32 column, lane, 7;
  mad.lo.u32 column, REG(span, I), 8, column;
  shl.b32 column, column, 4;
  setp.ge.u32 past_k, column, limit;
  mad.lo.u32 far, REG(position, I), pitch, column;
  and.b32 at, lane, 24;
  xor.b32 to, lane, I;
  add.u32 to, to, at;
  mad.lo.u32 to, to, 16, $1;
  FOR(`S', 2, `
  setp.ge.or.s32 absent, REG(position, I), IF(S, odd_positions, live_positions), past_k;
  mad.wide.u32 from, far, 1, REG(codes, S);
  cp.async.cg.shared.global.L2::128B [to + EVAL(1024 * S + 128 * I)], [from], 16, absent;')')
  and.b32 at, lane, 4;
  setp.ne.u32 is, at, 0;
  selp.b32 position0, position1, position0, is;
  selp.b32 span0, span1, span0, is;
  ld.param.v2.u32 {pitch, limit}, [arguments + SCALE_PLANE + PLANE_PITCH];
  and.b32 column, lane, 3;
  mad.lo.u32 column, span0, IF(IS_NV, 4, 2), column;
  shl.b32 column, column, 2;
  mad.lo.u32 far, position0, pitch, column;
  mad.lo.u32 to, lane, 4, $1;
  IF(IS_NV, `setp.ge.u32 past_k, column, limit;', `sub.s32 limit, limit, column;')
  FOR(`S', 2, `
  mad.wide.u32 from, far, 1, REG(scales, S);
  IF(IS_NV, `
  setp.ge.or.s32 absent, position0, IF(S, odd_positions, live_positions), past_k;', `
  cvt.u32.u64 size, from;
  and.b32 size, size, 3;
  and.b64 from, from, -4;
  add.s32 size, size, limit;
  min.s32 size, size, 4;
  setp.lt.s32 is, position0, IF(S, odd_positions, live_positions);
  setp.gt.and.s32 is, size, 0, is;
  selp.b32 size, size, 0, is;')
  cp.async.ca.shared.global.L2::128B [to + EVAL(STAGE_SCALES + 128 * S)], [from], 4, IF(IS_NV, absent, size);')
copied:
  cp.async.commit_group;
  mad.lo.u32 next_unit, members, STEP_UNITS, next_unit;
  }')

// FETCH_ROW(first span): 8 values for each thread and round.
m4_define(`FETCH_ROW', `{
  .reg .b64 address;
  .reg .b32 column, left;
  INPUT_ROW(address, .param, arguments + SINGLE_INPUT, 0, source)
  add.u32 column, member, $1;
  mad.lo.u32 column, column, 32, lane;
  shl.b32 column, column, 3;
  mad.wide.u32 address, column, 2, address;
  ARGUMENT(left, SINGLE_K)
  sub.s32 left, left, column;
  CLEAR(raw, 0, 4 * ROW_ROUNDS)
  FOR(`I', ROW_ROUNDS, `
  setp.gt.and.s32 is, left, 0, present;
  @is ld.global.v4.b32 REGS(raw, 4 * I, 4), [address];
  mad.lo.s32 left, members, -STAGE_COLUMNS, left;
  mad.wide.u32 address, members, 2 * STAGE_COLUMNS, address;')
  }')

// A normed row has been fetched whole. Its squares are added up where the units' sums will lie.
m4_define(`NORM_ROW', `{
  and.pred is, norms, present;
  @!is bra.uni normed;
  ARGUMENT(at, SINGLE_SUMS_AT)
  add.u32 at, at, team_at;
  NORM_VECTORS(raw, at)
normed:
  }')

// Keeps what has been fetched, and then the rest of a long row.
m4_define(`KEEP_ROW', `{
  .reg .b32 to, pair<4>, done, left;
  shr.u32 to, lane, 3;
  and.b32 at, lane, 7;
  mad.lo.u32 to, at, 4, to;
  mad.lo.u32 to, member, SPAN_PITCH / 16, to;
  mad.lo.u32 to, to, 16, team_at;
  ARGUMENT(left, SINGLE_SPANS)
  sub.s32 left, left, member;
  mov.b32 done, 0;
next:
  .pragma "nounroll";
  FOR(`I', ROW_ROUNDS, `
  setp.le.s32 is, left, done;
  @is bra.uni kept;
  REORDER(pair, 0, raw, 4 * I)
  st.shared.v4.b32 [to + SHARED_ROW], REGS(pair, 0, 4);
  mad.lo.u32 to, members, SPAN_PITCH, to;
  add.u32 done, done, members;')
  setp.le.s32 is, left, done;
  @is bra.uni kept;
  FETCH_ROW(done)
  bra.uni next;
kept:
  }')

// Lane t of a quad has 64 neighbouring codes of both sides of a unit.
m4_define(`READ_STEP', `{
  .reg .b32 own, skew;
  shl.b32 own, lane, 5;
  and.b32 at, lane, 4;
  mad.lo.u32 own, at, 4, own;
  add.u32 own, own, stage;
  FOR(`H', 2, `FOR(`S', 2, `
  ld.shared.v4.b32 REGS(code, 8 * S + 4 * H, 4), [own + 1024 * S];')
  xor.b32 own, own, 16;')
  mad.lo.u32 own, lane, 4, stage;
  IF(IS_NV, `FOR(`S', 2, `
  ld.shared.b32 REG(scale, S), [own + EVAL(STAGE_SCALES + 128 * S)];')', `
  and.b32 at, lane, 3;
  mad.lo.s32 own, at, -2, own;
  FOR(`S', 2, `
  ARGUMENT(at, SCALE_PLANE + PLANE_PITCH)
  cvt.u32.u64 skew, REG(scales, S);
  mad.lo.u32 skew, position, at, skew;
  and.b32 skew, skew, 3;
  add.u32 at, own, skew;
  FOR(`H', 2, `
  ld.shared.u8 REG(scale, 2 * S + H), [at + EVAL(STAGE_SCALES + 128 * S + H)];')')')
  }')

// MULTIPLY_STEP(whether in two steps).
m4_define(`MULTIPLY_STEP', `{
  .reg .b32 factor<4>, weight<8>, operand<4>;
  FOR(`WORD', 8, `
  IF(WORD % 4, `', `IF(IS_NV, `FOR(`S', 2, `
  shr.u32 at, REG(scale, S), 4 * WORD;
  NV_FACTORS(REG(factor, S), REG(factor, 2 + S), at)')',
  `IF($1, `MX_SCALES(factor0, factor1, REG(scale, WORD / 4), REG(scale, 2 + WORD / 4))',
  `FOR(`S', 2, `MX_SMALL_FACTOR(REG(factor, S), REG(scale, 2 * S + WORD / 4))')')')')
  ld.shared.v4.b32 REGS(operand, 0, 4), [activations + SHARED_ROW + 64 * WORD];
  FOR(`S', 2, `EXPAND(weight, S, 2, REG(code, 8 * S + WORD), REG(factor, S + IS_NV * (WORD & 2)), $1, S)')
  FOR(`H', 2, `
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 0, 4), REGS(weight, 4 * H, 4), REGS(operand, 2 * H, 2),
    REGS(sum, 0, 4);')')
  }')

m4_define(`MAIN_LOOP', `{
  .reg .pred stores;
  .reg .b32 first, count, position, span, activations, sums_to, code<16>, scale<4>;
  .reg .f32 sum<4>;
  ARGUMENT(count, SINGLE_SPANS)
  mul.lo.u32 count, count, live_positions;
  mul.lo.u32 first, member, STEP_UNITS;
  bar.sync 0;
next:
  ARGUMENT(at, SINGLE_RELEASES_AT)
  min.u32 at, at, count;
  setp.ge.u32 is, first, at;
  @is RELEASE_SUCCESSOR
  setp.ge.u32 is, first, count;
  @is bra.uni multiplied;
  shr.u32 span, lane, 2;
  add.u32 span, span, first;
  PLACE_UNIT(position, span, span)
  cp.async.wait_group EVAL(STEPS_AHEAD - 1);
  bar.warp.sync ALL_LANES;
  READ_STEP
  bar.warp.sync ALL_LANES;
  COPY_STEP(stage)
  sub.u32 stage, both_stages, stage;
  and.b32 at, lane, 3;
  mad.lo.u32 activations, span, SPAN_PITCH / 16, at;
  mad.lo.u32 activations, activations, 16, team_at;
  shr.u32 sums_to, lane, 3;
  setp.eq.u32 stores, sums_to, at;
  setp.lt.and.u32 stores, position, positions, stores;
  or.b32 sums_to, positions, 1;
  mad.lo.u32 sums_to, sums_to, span, position;
  mad.lo.u32 sums_to, sums_to, UNIT_SUM_BYTES, team_at;
  CLEAR(sum, 0, 4)
  IF(IS_NV, `', `
  max.u32 at, scale0, scale1;
  max.u32 at, at, scale2;
  max.u32 at, at, scale3;
  setp.gt.u32 is, at, MX_SMALL;
  vote.sync.any.pred is, is, ALL_LANES;
  @is bra.uni large_scales;')
  MULTIPLY_STEP(0)
summed:
  and.b32 at, lane, 4;
  setp.ne.u32 is, at, 0;
  selp.b32 sum0, sum1, sum0, is;
  selp.b32 sum2, sum3, sum2, is;
  ARGUMENT(at, SINGLE_SUMS_AT)
  add.u32 sums_to, sums_to, at;
  @stores st.shared.v2.f32 [sums_to], {sum0, sum2};
  mad.lo.u32 first, members, STEP_UNITS, first;
  bra.uni next;
  IF(IS_NV, `', `
large_scales:
  MULTIPLY_STEP(1)
  bra.uni summed;')
multiplied:
  }')
m4_divert(0)m4_dnl
