// From a token's logits to its experts and their weights, as api/cpu/router.c defines them. A warp takes a token, and
// a lane four neighbours in each 128 experts.
//
// Shared memory, for each warp: a score and a key for each expert, which first hold its logit and its choice bias. Keys
// are ranks as whole numbers in the same order, and 0 once an expert is taken or shut out. No barrier between warps.

DEF(CHOOSE_KEYS, 4 * CHOOSE_MOST_EXPERTS)
m4_define(`MINUS_INFINITY', `0fFF800000')

// CHOOSE_EACH(`what to do with the experts from number `first' on, whose scores lie at `cell'')
m4_define(`CHOOSE_EACH', `{
  mov.b32 base, 0;
NEXT_FOUR:
  mad.lo.u32 first, lane, 4, base;
  mad.lo.u32 cell, first, 4, scores;
  $1
  add.u32 base, base, 128;
  setp.lt.u32 more, base, experts;
  @more bra.uni NEXT_FOUR;
  }')

// CHOOSE_OVER_WARP(operation, float): in every lane.
m4_define(`CHOOSE_OVER_WARP', `FOR(`BIT', 5, `
  shfl.sync.bfly.b32 other, $2, EVAL(1 << BIT), 31, ALL_LANES;
  $1.f32 $2, $2, other;')')

// CHOOSE_EXP(result, power)
m4_define(`CHOOSE_EXP', `
  mul.rn.f32 $1, $2, 0f3FB8AA3B;
  ex2.approx.f32 $1, $1;')

// CHOOSE_KEY(rank, in place): -0 ties with 0, and NaN stands lowest.
m4_define(`CHOOSE_KEY', `
  add.rn.f32 $1, $1, 0f00000000;
  max.f32 $1, $1, MINUS_INFINITY;
  shr.s32 other, $1, 31;
  or.b32 other, other, 0x80000000;
  xor.b32 $1, $1, other;')

// CHOOSE_RANK(key, in place)
m4_define(`CHOOSE_RANK', `
  shr.s32 other, $1, 31;
  not.b32 other, other;
  or.b32 other, other, 0x80000000;
  xor.b32 $1, $1, other;')

// With t = e^-|z|, softplus is max(z, 0) + 2 * atanh(t / (2 + t)). A logarithm would lose a small t.
m4_define(`CHOOSE_SQRT_SOFTPLUS', `{
  .reg .f32 ratio, square, series;
  abs.f32 ratio, $2;
  neg.f32 ratio, ratio;
  CHOOSE_EXP(ratio, ratio)
  add.rn.f32 square, ratio, 0f40000000;
  div.approx.f32 ratio, ratio, square;
  mul.rn.f32 square, ratio, ratio;
  mov.b32 series, 0;
  FOR(`TERM', 7, `
  fma.rn.f32 series, series, square, 2.0 / EVAL(13 - 2 * TERM).0;')
  max.f32 $1, $2, 0f00000000;
  fma.rn.f32 $1, series, ratio, $1;
  sqrt.approx.f32 $1, $1;
  }')

m4_define(`CHOOSE_SCORE', `{
  ld.shared.v4.f32 REGS(logit, 0, 4), [cell];
  ld.shared.v4.f32 REGS(key, 0, 4), [cell + CHOOSE_KEYS];
  @is_softmax bra.uni SOFTMAX;
  @is_sigmoid bra.uni SIGMOID;
  FOR(`AT', 4, `CHOOSE_SQRT_SOFTPLUS(REG(score, AT), REG(logit, AT))')
  bra.uni SCORED;
SIGMOID:
  FOR(`AT', 4, `
  neg.f32 other, REG(logit, AT);
  CHOOSE_EXP(other, other)
  add.rn.f32 other, other, ONE;
  rcp.approx.f32 REG(score, AT), other;')
  bra.uni SCORED;
SOFTMAX:
  FOR(`AT', 4, `
  sub.rn.f32 other, REG(logit, AT), peak;
  CHOOSE_EXP(other, other)
  mul.rn.f32 REG(score, AT), other, total;')
SCORED:
  FOR(`AT', 4, `
  add.rn.f32 REG(key, AT), REG(key, AT), REG(score, AT);
  setp.nan.or.f32 is_spoilt, REG(key, AT), REG(key, AT), is_spoilt;
  selp.b32 REG(key, AT), REG(key, AT), REG(logit, AT), ranks_scores;
  CHOOSE_KEY(REG(key, AT))
  add.u32 expert, first, AT;
  setp.lt.u32 present, expert, experts;
  selp.b32 REG(key, AT), REG(key, AT), 0, present;')
  st.shared.v4.f32 [cell], REGS(score, 0, 4);
  st.shared.v4.b32 [cell + CHOOSE_KEYS], REGS(key, 0, 4);
  }')

// CHOOSE_WINNER(lowest number among the highest keys, key, number): sets `top' to that key.
m4_define(`CHOOSE_WINNER', `
  redux.sync.max.u32 top, $2, ALL_LANES;
  setp.eq.u32 present, $2, top;
  selp.b32 other, $3, -1, present;
  redux.sync.min.u32 $1, other, ALL_LANES;')

// CHOOSE_IN_GROUP(`what to do with the key at `cell', where `present''): over group `group'.
m4_define(`CHOOSE_IN_GROUP', `{
  mov.b32 base, 0;
NEXT_MEMBERS:
  add.u32 expert, base, lane;
  setp.lt.u32 present, expert, group_size;
  mad.lo.u32 expert, group, group_size, expert;
  mad.lo.u32 cell, expert, 4, scores;
  $1
  add.u32 base, base, 32;
  setp.lt.u32 more, base, group_size;
  @more bra.uni NEXT_MEMBERS;
  }')

// Lane g holds the strength of group g, until that group is kept.
m4_define(`CHOOSE_GROUPS', `{
  .reg .b32 group, group_size, second, strength, left;
  ARGUMENT(group_size, CHOOSE_GROUP_SIZE)
  mov.b32 strength, 0;
  mov.b32 group, 0;
NEXT_STRENGTH:
  mov.b32 best, 0;
  mov.b32 second, 0;
  CHOOSE_IN_GROUP(`mov.b32 key0, 0;
  @present ld.shared.b32 key0, [cell + CHOOSE_KEYS];
  min.u32 other, key0, best;
  max.u32 second, second, other;
  max.u32 best, best, key0;')
  CHOOSE_WINNER(winner, best, lane)
  setp.eq.u32 present, winner, lane;
  selp.b32 second, second, best, present;
  redux.sync.max.u32 second, second, ALL_LANES;
  setp.ne.u32 present, second, 0;
  CHOOSE_RANK(top)
  CHOOSE_RANK(second)
  @present add.rn.f32 top, top, second;
  CHOOSE_KEY(top)
  setp.eq.u32 present, group, lane;
  selp.b32 strength, top, strength, present;
  add.u32 group, group, 1;
  setp.lt.u32 more, group, groups;
  @more bra.uni NEXT_STRENGTH;
  ARGUMENT(left, CHOOSE_TOP_GROUPS)
NEXT_KEPT:
  CHOOSE_WINNER(winner, strength, lane)
  setp.eq.u32 present, winner, lane;
  selp.b32 strength, 0, strength, present;
  sub.u32 left, left, 1;
  setp.ne.u32 more, left, 0;
  @more bra.uni NEXT_KEPT;
  setp.ne.u32 present, strength, 0;
  vote.sync.ballot.b32 left, present, ALL_LANES;
NEXT_SHUT:
  setp.eq.u32 more, left, 0;
  @more bra.uni SHUT;
  bfind.u32 group, left;
  bfi.b32 left, 0, left, group, 1;
  CHOOSE_IN_GROUP(`@present st.shared.b32 [cell + CHOOSE_KEYS], 0;')
  bra.uni NEXT_SHUT;
SHUT:
  bar.warp.sync ALL_LANES;
  }')

.visible .entry moe_choose(.param .align 8 .b8 arguments[CHOOSE_BYTES])
.maxntid EVAL(32 * CHOOSE_WARPS)
{
  .shared .align 16 .b8 tables[EVAL(2 * CHOOSE_KEYS * CHOOSE_WARPS)];
  .reg .pred present, more, biased, ranks_scores, is_softmax, is_sigmoid, is_spoilt;
  .reg .b32 lane, warp, token, experts, groups, top_k, scores, base, first, cell, expert, other;
  .reg .b32 logit<4>, score<4>, key<4>, peak, total, scale, best, best_expert, top, winner, own_winner, choice;
  .reg .b64 logits, biases, choices, weights, address;
  mov.u32 other, %tid.x;
  SPLIT_BITS(warp, lane, other, 5)
  mov.u32 token, %ctaid.x;
  mad.lo.u32 token, token, CHOOSE_WARPS, warp;
  mov.u32 scores, tables;
  mad.lo.u32 scores, warp, 2 * CHOOSE_KEYS, scores;
  ARGUMENT(experts, CHOOSE_EXPERTS)
  ARGUMENT(top_k, CHOOSE_TOP_K)
  ARGUMENT(groups, CHOOSE_GROUP_COUNT)
  ARGUMENT(other, CHOOSE_SCORING)
  setp.eq.u32 is_softmax, other, SCORING_SOFTMAX;
  setp.eq.u32 is_sigmoid, other, SCORING_SIGMOID;
  WIDE_ARGUMENT(biases, CHOOSE_BIASES)
  setp.ne.u64 biased, biases, 0;
  setp.gt.or.u32 ranks_scores, groups, 1, biased;
  WIDE_ARGUMENT(logits, CHOOSE_LOGITS)
  mul.wide.u32 address, token, experts;
  mad.lo.u64 logits, address, 4, logits;
  WIDE_ARGUMENT(choices, CHOOSE_CHOICES)
  WIDE_ARGUMENT(weights, CHOOSE_WEIGHTS)
  mul.wide.u32 address, token, top_k;
  mad.lo.u64 choices, address, 4, choices;
  mad.lo.u64 weights, address, 4, weights;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  ARGUMENT(other, CHOOSE_TOKENS)
  setp.ge.u32 present, token, other;
  @present ret;

  mov.b32 peak, MINUS_INFINITY;
  CHOOSE_EACH(`FOR(`AT', 4, `
  add.u32 expert, first, AT;
  setp.lt.u32 present, expert, experts;
  mov.b32 REG(logit, AT), MINUS_INFINITY;
  mad.wide.u32 address, expert, 4, logits;
  @present ld.global.f32 REG(logit, AT), [address];
  and.pred present, present, biased;
  mov.b32 REG(key, AT), 0;
  mad.wide.u32 address, expert, 4, biases;
  @present ld.global.f32 REG(key, AT), [address];')
  FOR(`AT', 4, `
  max.f32 peak, peak, REG(logit, AT);')
  st.shared.v4.f32 [cell], REGS(logit, 0, 4);
  st.shared.v4.f32 [cell + CHOOSE_KEYS], REGS(key, 0, 4);')
  mov.b32 total, 0;
  @!is_softmax bra.uni NORMALIZED;
  CHOOSE_OVER_WARP(max, peak)
  CHOOSE_EACH(`ld.shared.v4.f32 REGS(logit, 0, 4), [cell];
  FOR(`AT', 4, `
  sub.rn.f32 other, REG(logit, AT), peak;
  CHOOSE_EXP(other, other)
  add.rn.f32 total, total, other;')')
  CHOOSE_OVER_WARP(add.rn, total)
  rcp.rn.f32 total, total;
NORMALIZED:
  setp.ne.u32 is_spoilt, lane, lane;
  CHOOSE_EACH(`CHOOSE_SCORE')
  vote.sync.any.pred is_spoilt, is_spoilt, ALL_LANES;
  bar.warp.sync ALL_LANES;
  setp.eq.u32 present, groups, 1;
  @present bra.uni GROUPED;
  CHOOSE_GROUPS
GROUPED:

  // Lane j % 32 writes choice j. It keeps its first, and later reads the others back.
  mov.b32 own_winner, 0;
  mov.b32 total, 0;
  mov.b32 choice, 0;
NEXT_CHOICE:
  mov.b32 best, 0;
  mov.b32 best_expert, 0;
  CHOOSE_EACH(`ld.shared.v4.b32 REGS(key, 0, 4), [cell + CHOOSE_KEYS];
  FOR(`AT', 4, `
  setp.gt.u32 present, REG(key, AT), best;
  @present add.u32 best_expert, first, AT;
  max.u32 best, best, REG(key, AT);')')
  CHOOSE_WINNER(winner, best, best_expert)
  mad.lo.u32 cell, winner, 4, scores;
  setp.eq.and.u32 present, best_expert, winner, present;
  @present st.shared.b32 [cell + CHOOSE_KEYS], 0;
  ld.shared.f32 score0, [cell];
  add.rn.f32 total, total, score0;
  and.b32 other, choice, 31;
  setp.eq.u32 present, other, lane;
  mad.wide.u32 address, choice, 4, choices;
  @present st.global.u32 [address], winner;
  setp.eq.u32 present, choice, lane;
  selp.b32 own_winner, winner, own_winner, present;
  add.u32 choice, choice, 1;
  setp.lt.u32 more, choice, top_k;
  @more bra.uni NEXT_CHOICE;

  ARGUMENT(scale, CHOOSE_SCALE)
  ARGUMENT(other, CHOOSE_NORMALIZES)
  setp.ne.u32 present, other, 0;
  setp.neu.and.f32 present, total, 0f00000000, present;
  selp.b32 total, total, ONE, present;
  selp.b32 scale, 0x7FC00000, scale, is_spoilt;
  mov.b32 choice, lane;
NEXT_WEIGHT:
  setp.ge.u32 present, choice, top_k;
  @present ret;
  mad.wide.u32 address, choice, 4, choices;
  setp.ne.u32 present, choice, lane;
  @present ld.global.u32 own_winner, [address];
  mad.lo.u32 cell, own_winner, 4, scores;
  ld.shared.f32 score0, [cell];
  div.full.f32 score0, score0, total;
  mul.rn.f32 score0, score0, scale;
  mad.wide.u32 address, choice, 4, weights;
  st.global.f32 [address], score0;
  add.u32 choice, choice, 32;
  bra NEXT_WEIGHT;
}
