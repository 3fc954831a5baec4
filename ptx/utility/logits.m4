// A router's logits: each token's row, normed, times the bf16 matrix, plus the bias.
//
// Tiling. A block takes 16 * TOKEN_WARPS tokens and 8 * TILES experts, and its other warps split K: each slice takes
// every (slices)th run of 64 values. A lane reads a unit of 16 values from each row that the MMA gives it, straight into
// registers; both operands order K in the same way. With the same number of slices, every tiling gives the same bits.
// A row times the norm's weights goes in as two bf16 terms, so that few choices turn on rounding, and the sums are
// divided by the root mean square afterwards. So a warp whose squares of a row overflow starts again with that row shrunken.
//
// Shared memory: for each warp and lane, four sums for each tile, then both kinds of its two rows' squares. One barrier.

// LOGITS_SPLIT(half): the unit of token `half' as high and low terms, and its squares.
m4_define(`LOGITS_SPLIT', `{
  WIDEN_UNIT(value$1_, is_f16, is_f32)
  @!normed bra.uni NORMED;
  FOR(`AT', 16, `
  ADD_SQUARE(squares$1, REG(squares, 2 + $1), REG(value$1_, AT))')
  @!again bra.uni SHRUNK;
  FOR(`AT', 16, `
  @is_huge$1 mul.rn.f32 REG(value$1_, AT), REG(value$1_, AT), NORM_SHRINK;')
SHRUNK:
  FOR(`AT', 16, `
  mul.rn.f32 REG(value$1_, AT), REG(value$1_, AT), REG(factor, AT);')
NORMED:
  FOR(`AT', 8, `
  cvt.rn.bf16x2.f32 REG(high, 2 * AT + $1), REG(value$1_, 2 * AT + 1), REG(value$1_, 2 * AT);
  shl.b32 rest0, REG(high, 2 * AT + $1), 16;
  and.b32 rest1, REG(high, 2 * AT + $1), 0xFFFF0000;
  sub.rn.f32 rest0, REG(value$1_, 2 * AT), rest0;
  sub.rn.f32 rest1, REG(value$1_, 2 * AT + 1), rest1;
  cvt.rn.bf16x2.f32 REG(low, 2 * AT + $1), rest1, rest0;')
  }')

// LOGITS_FETCH_WEIGHTS(first tile): GROUP tiles' units.
m4_define(`LOGITS_FETCH_WEIGHTS', `FOR(`TILE', GROUP, `
  add.u32 number, expert, EVAL(8 * ($1 + TILE));
  setp.lt.and.u32 wanted, number, experts, inside;
  mad.wide.u32 address, unit, 32, weights;
  ADD_STRIDES(address, EVAL(8 * ($1 + TILE)), .param, arguments + LOGITS_MATRIX + REALS_STRIDE)
  READ_WORDS(REG(weight, TILE)_, 8, address, 16, wanted)')')

// LOGITS_MULTIPLY(high or low, first tile)
m4_define(`LOGITS_MULTIPLY', `FOR(`STEP', 4, `FOR(`TILE', GROUP, `
  mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 REGS(sum, 4 * ($2 + TILE), 4), REGS($1, 4 * STEP, 4),
    REGS(REG(weight, TILE)_, 2 * STEP, 2), REGS(sum, 4 * ($2 + TILE), 4);')')')

// Asks L2 for this lane's weights, which the loop would meet one miss after another.
m4_define(`LOGITS_PREFETCH', `{
  mov.b32 number, unit;
AHEAD:
  setp.lt.u32 inside, number, units;
  setp.lt.and.u32 wanted, expert, experts, inside;
  mad.wide.u32 address, number, 32, weights;
  @wanted prefetch.global.L2 [address];
  mad.lo.u32 number, slices, 4, number;
  @inside bra AHEAD;
  }')

// A warp for each tile of 16 tokens by 8 experts adds the slices in order.
m4_define(`LOGITS_FINISH', `{
  .reg .pred bias_is_f16, bias_is_f32, biased;
  .reg .b32 tile, part<8>, shrunken<4>, bias<2>, count, epsilon;
  .reg .b64 biases, row_at;
  shr.u32 tile, warp, LOG2(TOKEN_WARPS);
  setp.ge.u32 wanted, tile, TILES;
  @wanted ret;
  mov.u32 number, %ctaid.y;
  mad.lo.u32 expert, number, TILES, tile;
  and.b32 number, lane, 3;
  mad.lo.u32 expert, expert, 4, number;
  shl.b32 expert, expert, 1;
  REAL_TYPE(bias_is_f16, bias_is_f32, .param, arguments + LOGITS_BIAS_TYPE)
  WIDE_ARGUMENT(biases, LOGITS_BIAS + REALS_DATA)
  setp.ne.u64 biased, biases, 0;
  FETCH_REALS(bias, 0, 2, bias_is_f32, `add.u32 number, expert, REAL;
  setp.lt.and.u32 real_wanted, number, experts, biased;
  mov.b64 real_at, biases;
  ADD_STRIDES(real_at, number, .param, arguments + LOGITS_BIAS + REALS_STRIDE)')
  CLEAR(sum, 0, 4)
  CLEAR(squares, 0, 4)
  CLEAR(shrunken, 0, 4)
  mad.lo.u32 cell, slice, -EVAL(TOKEN_WARPS * WARP_BYTES), cell;
  mov.b32 count, slices;
NEXT_SLICE:
  mad.lo.u32 number, tile, 512, cell;
  ld.shared.v4.f32 REGS(part, 0, 4), [number];
  ld.shared.v4.f32 REGS(part, 4, 4), [cell + EVAL(512 * TILES)];
  FOR(`AT', 8, `
  add.rn.f32 IF(AT < 4, `REG(sum, AT), REG(sum, AT)', `REG(squares, AT - 4), REG(squares, AT - 4)'), REG(part, AT);')
  FOR(`AT', 4, `
  setp.eq.f32 wanted, REG(part, 4 + AT / 2), NORM_OVERFLOW;
  selp.b32 number, ONE, NORM_SHRINK, wanted;
  fma.rn.f32 REG(shrunken, AT), REG(part, AT), number, REG(shrunken, AT);')
  add.u32 cell, cell, EVAL(TOKEN_WARPS * WARP_BYTES);
  sub.u32 count, count, 1;
  setp.ne.u32 more, count, 0;
  @more bra.uni NEXT_SLICE;
  shl.b32 count, units, 4;
  ARGUMENT(epsilon, LOGITS_EPSILON)
  FOR(`AT', 2, `WIDEN_REAL(REG(bias, AT), REG(bias, AT), bias_is_f16, bias_is_f32)')
  FOR(`HALF', 2, `
  INVERSE_RMS(part0, REG(squares, HALF), REG(squares, 2 + HALF), count, epsilon)
  selp.b32 part0, part0, ONE, normed;
  setp.eq.f32 wanted, REG(squares, HALF), NORM_OVERFLOW;
  @wanted mul.rn.f32 part0, part0, NORM_UNSHRINK;
  FOR(`AT', 2, `
  @wanted mov.b32 REG(sum, 2 * HALF + AT), REG(shrunken, 2 * HALF + AT);')
  WIDE_ARGUMENT(row_at, LOGITS_OUT)
  add.u32 number, token, 8 * HALF;
  mul.wide.u32 address, number, experts;
  mad.lo.u64 row_at, address, 4, row_at;
  mad.wide.u32 row_at, expert, 4, row_at;
  FOR(`AT', 2, `
  add.u32 number, expert, AT;
  setp.lt.and.u32 wanted, number, experts, REG(has_token, HALF);
  fma.rn.f32 part1, REG(sum, 2 * HALF + AT), part0, REG(bias, AT);
  @wanted st.global.f32 [row_at + EVAL(4 * AT)], part1;')')
  }')

// LOGITS_KERNEL(name, TILES, TOKEN_WARPS)
m4_define(`LOGITS_KERNEL', `DEF(`TILES', $2)DEF(`TOKEN_WARPS', $3)DEF(`GROUP', MIN(TILES, 2))
DEF(`WARP_BYTES', 512 * (TILES + 1))
.visible .entry $1(.param .align 8 .b8 arguments[LOGITS_BYTES])
.maxntid LOGITS_MOST_THREADS
{
  .reg .pred is_f16, is_f32, norm_is_f16, norm_is_f32, normed, is_split, has_token<2>, is_huge<2>, again, inside, wanted, more;
  .reg .b32 lane, warp, slice, slices, token, tokens, expert, experts, unit, units, number, cell;
  .reg .b32 value0_<16>, value1_<16>, factor<16>, high<16>, low<16>, rest<2>, squares<4>, sum<EVAL(4 * TILES)>;
  FOR(`TILE', GROUP, `.reg .b32 REG(weight, TILE)_<8>;
  ')
  .reg .b64 row<2>, weights, norm, address;
  mov.u32 number, %tid.x;
  SPLIT_BITS(warp, lane, number, 5)
  SPLIT_BITS(slice, token, warp, LOG2(TOKEN_WARPS))
  mov.u32 slices, %ntid.x;
  shr.u32 slices, slices, EVAL(5 + LOG2(TOKEN_WARPS));
  ARGUMENT(tokens, LOGITS_TOKENS)
  ARGUMENT(experts, LOGITS_EXPERTS)
  ARGUMENT(units, LOGITS_UNITS)
  SPLIT_BITS(expert, unit, lane, 2)
  mad.lo.u32 unit, slice, 4, unit;
  mov.u32 number, %ctaid.x;
  mad.lo.u32 token, number, TOKEN_WARPS, token;
  mad.lo.u32 token, token, 16, expert;
  mov.u32 number, %ctaid.y;
  mad.lo.u32 expert, number, 8 * TILES, expert;
  WIDE_ARGUMENT(weights, LOGITS_MATRIX + REALS_DATA)
  ADD_STRIDES(weights, expert, .param, arguments + LOGITS_MATRIX + REALS_STRIDE)
  IF(TILES == 1, `LOGITS_PREFETCH')
  FOR(`HALF', 2, `
  add.u32 number, token, 8 * HALF;
  setp.lt.u32 REG(has_token, HALF), number, tokens;
  WIDE_ARGUMENT(REG(row, HALF), LOGITS_A + REALS_DATA)
  ADD_STRIDES(REG(row, HALF), number, .param, arguments + LOGITS_A + REALS_STRIDE)')
  REAL_TYPE(is_f16, is_f32, .param, arguments + LOGITS_A_TYPE)
  REAL_TYPE(norm_is_f16, norm_is_f32, .param, arguments + LOGITS_NORM_TYPE)
  WIDE_ARGUMENT(norm, LOGITS_NORM)
  setp.ne.u64 normed, norm, 0;
  or.pred is_split, is_f16, is_f32;
  or.pred is_split, is_split, normed;
  setp.ne.u32 again, 0, 0;
  FOR(`HALF', 2, `
  mov.pred REG(is_huge, HALF), again;')
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
START:
  CLEAR(sum, 0, 4 * TILES)
  CLEAR(squares, 0, 4)
NEXT_UNITS:
  .pragma "nounroll";
  setp.lt.u32 inside, unit, units;
  vote.sync.any.pred more, inside, ALL_LANES;
  @!more bra.uni SUMMED;
  IF(TILES == 1, `LOGITS_FETCH_WEIGHTS(0)')
  FOR(`HALF', 2, `
  and.pred wanted, inside, REG(has_token, HALF);
  FETCH_UNIT(REG(value, HALF)_, REG(row, HALF), unit, is_f32, wanted)')
  @is_split bra.uni SPLIT;
  FOR(`AT', 16, `
  mov.b32 REG(high, AT), REG(REG(value, AT % 2)_, AT / 2);
  mov.b32 REG(low, AT), 0;')
  bra.uni MULTIPLY;
SPLIT:
  and.pred wanted, inside, normed;
  FETCH_UNIT(factor, norm, unit, norm_is_f32, wanted)
  WIDEN_UNIT(factor, norm_is_f16, norm_is_f32)
  LOGITS_SPLIT(0)
  LOGITS_SPLIT(1)
MULTIPLY:
  FOR(`PART', TILES / GROUP, `{
  IF(TILES > 1, `LOGITS_FETCH_WEIGHTS(PART * GROUP)')
  LOGITS_MULTIPLY(high, PART * GROUP)
  @!is_split bra.uni MULTIPLIED;
  LOGITS_MULTIPLY(low, PART * GROUP)
MULTIPLIED:
  }')
  mad.lo.u32 unit, slices, 4, unit;
  bra.uni NEXT_UNITS;
SUMMED:
  FOR(`AT', 8, `
  shfl.sync.bfly.b32 number, REG(squares, AT % 4), EVAL(1 + AT / 4), 31, ALL_LANES;
  add.rn.f32 REG(squares, AT % 4), REG(squares, AT % 4), number;')
  FOR(`HALF', 2, `
  setp.eq.and.f32 REG(is_huge, HALF), REG(squares, HALF), NORM_OVERFLOW, !again;')
  or.pred again, is_huge0, is_huge1;
  vote.sync.any.pred again, again, ALL_LANES;
  and.b32 unit, lane, 3;
  mad.lo.u32 unit, slice, 4, unit;
  @again bra.uni START;
  mov.u32 cell, shared_memory;
  mad.lo.u32 cell, warp, WARP_BYTES, cell;
  mad.lo.u32 cell, lane, 16, cell;
  FOR(`TILE', TILES, `
  st.shared.v4.f32 [cell + EVAL(512 * TILE)], REGS(sum, 4 * TILE, 4);')
  st.shared.v4.f32 [cell + EVAL(512 * TILES)], REGS(squares, 0, 4);
  bar.sync 0;
  LOGITS_FINISH
  ret;
}')

.extern .shared .align 1024 .b8 shared_memory[];
LOGITS_KERNEL(router_logits_few, 1, 1)
LOGITS_KERNEL(router_logits_many, LOGITS_MANY_TILES, LOGITS_MANY_TOKEN_WARPS)
