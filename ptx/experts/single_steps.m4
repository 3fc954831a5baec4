m4_divert(-1)
// A single kernel's main loop: a warp copies its own steps, and multiplies them by its team's row.

// A lane copies 16 bytes of codes of positions lane / 8 and four on, and word lane % 4 of the scales of its quad's.
m4_define(`AIM_COPIES', `{
  .reg .b32 part, skew;
  FOR(`S', 2, `
  SIDE_ORIGIN(REG(codes, S), CODE_PLANE, S)
  shr.u32 part, lane, 3;
  mad.wide.u32 REG(codes, S), part, at, REG(codes, S);
  SIDE_ORIGIN(REG(scales, S), SCALE_PLANE, S)
  shr.u32 part, lane, 2;
  mad.wide.u32 REG(scales, S), part, at, REG(scales, S);
  IF(IS_NV, `', `
  cvt.u32.u64 skew, REG(scales, S);
  and.b32 REG(skew, S), skew, 3;
  and.b64 REG(scales, S), REG(scales, S), -4;')')
  mov.b32 next_step, first_step;
  shl.b32 next_position, first_octet, 3;
  }')

// COPY_STEP(stage): the warp's next, with zeros for what lies outside the block's share.
m4_define(`COPY_STEP', `{
  .reg .pred absent, past_k;
  .reg .b32 left<2>, column, pitch, limit, size, far, to, own;
  .reg .b64 from;
  sub.s32 left0, live_positions, next_position;
  setp.le.s32 is, left0, 0;
  @is bra.uni copied;
  sub.s32 left1, odd_positions, next_position;
  ld.param.v2.u32 {pitch, limit}, [arguments + CODE_PLANE + PLANE_PITCH];
  and.b32 column, lane, 7;
  mad.lo.u32 column, next_step, 8, column;
  shl.b32 column, column, 4;
  setp.ge.u32 past_k, column, limit;
  mad.lo.u32 far, next_position, pitch, column;
  shr.u32 own, lane, 3;
  and.b32 to, own, 1;
  xor.b32 to, to, lane;
  mad.lo.u32 to, to, 16, $1;
  FOR(`I', 2, `FOR(`S', 2, `
  setp.ge.or.s32 absent, own, REG(left, S), past_k;
  mad.wide.u32 from, far, 1, REG(codes, S);
  cp.async.cg.shared.global.L2::128B [to + EVAL(1024 * S + 512 * I)], [from], 16, absent;')
  add.u32 own, own, 4;
  mad.lo.u32 far, pitch, 4, far;')
  ld.param.v2.u32 {pitch, limit}, [arguments + SCALE_PLANE + PLANE_PITCH];
  and.b32 column, lane, 3;
  mad.lo.u32 column, next_step, IF(IS_NV, 4, 2), column;
  shl.b32 column, column, 2;
  mad.lo.u32 far, next_position, pitch, column;
  shr.u32 own, lane, 2;
  mad.lo.u32 to, lane, 4, $1;
  IF(IS_NV, `', `sub.s32 limit, limit, column;')
  FOR(`S', 2, `
  mad.wide.u32 from, far, 1, REG(scales, S);
  IF(IS_NV, `
  setp.ge.u32 absent, column, limit;
  setp.ge.or.s32 absent, own, REG(left, S), absent;', `
  add.s32 size, limit, REG(skew, S);
  min.s32 size, size, 4;
  setp.lt.s32 is, own, REG(left, S);
  setp.gt.and.s32 is, size, 0, is;
  selp.b32 size, size, 0, is;')
  cp.async.ca.shared.global.L2::128B [to + EVAL(STAGE_SCALES + 128 * S)], [from], 4, IF(IS_NV, absent, size);')
copied:
  cp.async.commit_group;
  MOVE_ON(next_step, `add.u32 next_position, next_position, position_stride;
  @is add.u32 next_position, next_position, STEP_POSITIONS;')
  }')

// MOVE_ON(step along K, `what else to do, with `is' set if it wrapped'): by as many steps as the team has warps.
m4_define(`MOVE_ON', `
  ARGUMENT(at, SINGLE_STEPS)
  add.u32 $1, $1, step_stride;
  setp.ge.u32 is, $1, at;
  @is sub.u32 $1, $1, at;
  $2')

// FETCH_ROW(first step): 8 values for each thread and round.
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

// A normed row has been fetched whole. Its squares are added up where the steps' sums will lie.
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
  mad.lo.u32 to, member, 32, to;
  mad.lo.u32 to, to, 16, team_at;
  ARGUMENT(left, SINGLE_STEPS)
  sub.s32 left, left, member;
  mov.b32 done, 0;
next:
  .pragma "nounroll";
  FOR(`I', ROW_ROUNDS, `
  setp.le.s32 is, left, done;
  @is bra.uni kept;
  REORDER(pair, 0, raw, 4 * I)
  st.shared.v4.b32 [to + SHARED_ROW], REGS(pair, 0, 4);
  mad.lo.u32 to, members, 2 * STAGE_COLUMNS, to;
  add.u32 done, done, members;')
  FETCH_ROW(done)
  bra.uni next;
kept:
  }')

// Lane t of a quad has 64 neighbouring codes of both sides of a position.
m4_define(`READ_STEP', `{
  .reg .b32 own;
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
  add.u32 at, own, REG(skew, S);
  FOR(`H', 2, `
  ld.shared.u8 REG(scale, 2 * S + H), [at + EVAL(STAGE_SCALES + 128 * S + H)];')')')
  }')

// MULTIPLY_STEP(whether in two steps). All eight columns of the mma get the one row.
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
  .reg .b32 step, index, count, activations, code<16>, scale<4>;
  .reg .f32 sum<4>;
  ARGUMENT(at, SINGLE_STEPS)
  mov.b32 step, first_step;
  DIVIDE_UP(count, live_positions, STEP_POSITIONS)
  mul.lo.u32 count, count, at;
  mov.b32 index, member;
  bar.sync 0;
next:
  ARGUMENT(at, SINGLE_RELEASES_AT)
  mad.lo.u32 at, at, members, index;
  setp.ge.u32 is, at, count;
  @is RELEASE_SUCCESSOR
  setp.ge.u32 is, index, count;
  @is bra.uni multiplied;
  cp.async.wait_group EVAL(STEPS_AHEAD - 1);
  bar.warp.sync ALL_LANES;
  READ_STEP
  bar.warp.sync ALL_LANES;
  COPY_STEP(stage)
  sub.u32 stage, both_stages, stage;
  and.b32 activations, lane, 3;
  mad.lo.u32 activations, step, 32, activations;
  mad.lo.u32 activations, activations, 16, team_at;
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
  ARGUMENT(at, SINGLE_SUMS_AT)
  add.u32 at, at, team_at;
  mad.lo.u32 at, index, STEP_SUM_BYTES, at;
  mad.lo.u32 at, lane, 2, at;
  and.b32 activations, lane, 3;
  setp.eq.u32 is, activations, 0;
  @is st.shared.v2.f32 [at], {sum0, sum2};
  add.u32 index, index, members;
  MOVE_ON(step)
  bra.uni next;
  IF(IS_NV, `', `
large_scales:
  MULTIPLY_STEP(1)
  bra.uni summed;')
multiplied:
  }')
m4_divert(0)m4_dnl
