// A router's logits for so few tokens that latency is all: a block takes one, in float32. Grid: (expert, token).
//
// A thread takes every (threads)th unit of 16 values. The sum is divided by the root mean square afterwards, so
// a shrunken one stands in where it overflows.
// Shared memory: for each warp both kinds of its sum and of its squares. One barrier, after which the first warp goes on.

m4_define(`NORM_UNSHRINK', `0f62800000') // 2^70
m4_define(`NORM_OVERFLOW', `0f7F800000')

// LOGIT_ADD_LANES(log2 of how many)
m4_define(`LOGIT_ADD_LANES', `FOR(`BIT', $1, `FOR(`AT', 4, `
  shfl.sync.bfly.b32 number, REG(sum, AT), EVAL(1 << BIT), 31, ALL_LANES;
  add.rn.f32 REG(sum, AT), REG(sum, AT), number;')')')

.visible .entry router_logit(.param .align 8 .b8 arguments[LOGITS_BYTES])
.maxntid LOGITS_MOST_THREADS
{
  .shared .align 16 .b8 of_warps[EVAL(LOGITS_MOST_THREADS / 2)];
  .reg .pred is, inside, is_f16, is_f32, norm_is_f16, norm_is_f32, bias_is_f16, bias_is_f32, normed;
  .reg .b32 thread, threads, expert, token, unit, units, number, cell;
  .reg .b32 value<16>, factor<16>, weight<8>, term<2>, sum<4>, shrunken, bias0;
  .reg .b64 row, weights, norm, address;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  mov.u32 expert, %ctaid.x;
  mov.u32 token, %ctaid.y;
  ARGUMENT(units, LOGITS_UNITS)
  WIDE_ARGUMENT(weights, LOGITS_MATRIX + REALS_DATA)
  ADD_STRIDES(weights, expert, .param, arguments + LOGITS_MATRIX + REALS_STRIDE)
  WIDE_ARGUMENT(row, LOGITS_A + REALS_DATA)
  ADD_STRIDES(row, token, .param, arguments + LOGITS_A + REALS_STRIDE)
  WIDE_ARGUMENT(norm, LOGITS_NORM)
  setp.ne.u64 normed, norm, 0;
  REAL_TYPE(is_f16, is_f32, .param, arguments + LOGITS_A_TYPE)
  REAL_TYPE(norm_is_f16, norm_is_f32, .param, arguments + LOGITS_NORM_TYPE)
  REAL_TYPE(bias_is_f16, bias_is_f32, .param, arguments + LOGITS_BIAS_TYPE)
  setp.lt.u32 inside, thread, units;
  mad.wide.u32 address, thread, 32, weights;
  @inside prefetch.global.L2 [address];
  selp.b32 number, 64, 32, norm_is_f32;
  mad.wide.u32 address, thread, number, norm;
  and.pred is, inside, normed;
  @is prefetch.global.L2 [address];
  WIDE_ARGUMENT(address, LOGITS_BIAS + REALS_DATA)
  setp.ne.u64 is, address, 0;
  ADD_STRIDES(address, expert, .param, arguments + LOGITS_BIAS + REALS_STRIDE)
  @is prefetch.global.L2 [address];
  CLEAR(sum, 0, 4)
  mov.b32 unit, thread;
  RELEASE_SUCCESSOR
  AWAIT_PREDECESSOR
  FETCH_REALS(bias, 0, 1, bias_is_f32, `mov.pred real_wanted, is;
  mov.b64 real_at, address;')
NEXT_UNITS:
  .pragma "nounroll";
  FETCH_UNIT(value, row, unit, is_f32, inside)
  mad.wide.u32 address, unit, 32, weights;
  READ_WORDS(weight, 8, address, 16, inside)
  and.pred is, inside, normed;
  FETCH_UNIT(factor, norm, unit, norm_is_f32, is)
  WIDEN_UNIT(value, is_f16, is_f32)
  WIDEN_UNIT(factor, norm_is_f16, norm_is_f32)
  FOR(`AT', 16, `
  ADD_SQUARE(sum1, sum2, REG(value, AT))
  mul.rn.f32 shrunken, REG(value, AT), NORM_SHRINK;
  mul.rn.f32 shrunken, shrunken, REG(factor, AT);
  @normed mul.rn.f32 REG(value, AT), REG(value, AT), REG(factor, AT);
  IF(AT % 2, `', `N_WIDEN(term, REG(weight, AT / 2))')
  fma.rn.f32 sum3, shrunken, REG(term, AT % 2), sum3;
  fma.rn.f32 sum0, REG(value, AT), REG(term, AT % 2), sum0;')
  add.u32 unit, unit, threads;
  setp.lt.u32 inside, unit, units;
  vote.sync.any.pred is, inside, ALL_LANES;
  @is bra.uni NEXT_UNITS;
  LOGIT_ADD_LANES(5)
  mov.u32 cell, of_warps;
  and.b32 number, thread, 31;
  setp.eq.u32 is, number, 0;
  shr.u32 number, thread, 1;
  add.u32 number, number, cell;
  @is st.shared.v4.f32 [number], REGS(sum, 0, 4);
  bar.sync 0;
  setp.ge.u32 is, thread, 32;
  @is ret;
  CLEAR(sum, 0, 4)
  shl.b32 number, thread, 5;
  setp.lt.u32 is, number, threads;
  mad.lo.u32 cell, thread, 16, cell;
  @is ld.shared.v4.f32 REGS(sum, 0, 4), [cell];
  LOGIT_ADD_LANES(LOG2(LOGITS_MOST_THREADS / 32))
  shl.b32 units, units, 4;
  ARGUMENT(number, LOGITS_EPSILON)
  INVERSE_RMS(term0, sum1, sum2, units, number)
  selp.b32 term0, term0, ONE, normed;
  abs.f32 number, sum0;
  setp.geu.and.f32 is, number, NORM_OVERFLOW, normed;
  @is mov.b32 sum0, sum3;
  @is mul.rn.f32 term0, term0, NORM_UNSHRINK;
  WIDEN_REAL(bias0, bias0, bias_is_f16, bias_is_f32)
  fma.rn.f32 sum0, sum0, term0, bias0;
  ARGUMENT(number, LOGITS_EXPERTS)
  mad.lo.u32 number, token, number, expert;
  WIDE_ARGUMENT(address, LOGITS_OUT)
  mad.wide.u32 address, number, 4, address;
  setp.eq.u32 is, thread, 0;
  @is st.global.f32 [address], sum0;
}
