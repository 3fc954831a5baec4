// The weighted sum of each token's rows, in the order of its choices, and then its addend, each product and sum
// rounded to float32.
// Block x is the token; a thread takes WIDTH neighbouring columns, and the blocks along y share out the row.
// SUM_UNROLL rows are requested before the first is added. No shared memory, and no barrier.

DEF(SUM_UNROLL, IF(SM == 90, 8, 4)) // more rows in flight have been timed on Hopper alone

// SUM_LOAD(choice): the weight and the raw bits of the row, where it is `present'.
m4_define(`SUM_LOAD', `
  add.u32 number, choice, $1;
  setp.lt.u32 present$1, number, top_k;
  mov.b32 slot, -1;
  mov.b32 weight$1, 0f3F800000;
  @present$1 ld.global.u32 slot, [slot_address + EVAL(4 * $1)];
  and.pred wanted, present$1, weighted;
  @wanted ld.global.f32 weight$1, [weight_address + EVAL(4 * $1)];
  setp.lt.u32 present$1, slot, rows;
  cvt.u64.u32 address, slot;
  mad.lo.u64 address, address, in_stride, in;
  FOR(`AT', WIDTH, `
  mov.b32 REG(raw, WIDTH * $1 + AT), 0;')
  and.pred wanted, present$1, in_f32;
  IF(WIDTH == 1, `@wanted ld.global.b32 raw$1, [address];',
     `@wanted ld.global.v4.b32 REGS(raw, 4 * $1, 4), [address];')
  xor.pred wanted, wanted, present$1;
  IF(WIDTH == 1, `@wanted ld.global.u16 raw$1, [address];',
     `@wanted ld.global.v2.b32 REGS(raw, 4 * $1, 2), [address];')')

// SUM_POINT_AT(SUM_OUT or SUM_ADDEND): this thread's columns of the token's row there.
m4_define(`SUM_POINT_AT', `
  WIDE_ARGUMENT(address, $1)
  ADD_STRIDES(address, token, .param, arguments + $1_STRIDE)
  selp.b32 element_bytes, 4, 2, out_f32;
  mad.wide.u32 address, column, element_bytes, address;')

m4_define(`SUM_ADD_ADDEND', `{
  WIDE_ARGUMENT(address, SUM_ADDEND)
  setp.eq.u64 done, address, 0;
  @done bra.uni ADDED;
  SUM_POINT_AT(`SUM_ADDEND')
  CLEAR(raw, 0, WIDTH)
  IF(WIDTH == 1, `@out_f32 ld.global.b32 raw0, [address];
  @!out_f32 ld.global.u16 raw0, [address];', `@out_f32 ld.global.v4.b32 REGS(raw, 0, 4), [address];
  @!out_f32 ld.global.v2.b32 {raw0, raw1}, [address];')
  not.pred wanted, out_bf16;
  FOR(`AT', CEIL_DIV(WIDTH, 2), `
  WIDEN_PAIR(REG(value, 2 * AT), REG(value, 2 * AT + 1), REG(raw, AT), wanted)')
  FOR(`AT', WIDTH, `
  selp.b32 term, REG(raw, AT), REG(value, AT), out_f32;
  add.rn.f32 REG(sum, AT), REG(sum, AT), term;')
ADDED:
  }')

m4_define(`SUM_ADD', `
  FOR(`AT', CEIL_DIV(WIDTH, 2), `
  WIDEN_PAIR(REG(value, 2 * AT), REG(value, 2 * AT + 1), REG(raw, WIDTH * $1 + AT), in_f16)')
  FOR(`AT', WIDTH, `
  selp.b32 term, REG(raw, WIDTH * $1 + AT), REG(value, AT), in_f32;
  mul.rn.f32 term, term, weight$1;
  @present$1 add.rn.f32 REG(sum, AT), REG(sum, AT), term;')')

// SUM_KERNEL(name, WIDTH)
m4_define(`SUM_KERNEL', `DEF(`WIDTH', $2)
.visible .entry $1(.param .align 8 .b8 arguments[SUM_BYTES])
.maxntid UTILITY_THREADS
{
  .reg .pred done, more, wanted, weighted, in_f32, in_f16, out_f32, out_bf16, present<SUM_UNROLL>;
  .reg .b32 token, column, columns, choice, top_k, rows, slot, number, element_bytes, term;
  .reg .b32 weight<SUM_UNROLL>, raw<EVAL(WIDTH * SUM_UNROLL)>, value<4>, sum<4>, pair<2>;
  .reg .b64 first_choice, slot_address, weight_address, in, in_stride, address;
  ld.param.u32 columns, [arguments + SUM_COLUMNS];
  ld.param.u32 top_k, [arguments + SUM_TOP_K];
  ld.param.u32 rows, [arguments + SUM_ROWS];
  ld.param.u64 in_stride, [arguments + SUM_IN_STRIDE];
  ld.param.u32 number, [arguments + SUM_IN_TYPE];
  setp.eq.u32 in_f32, number, TYPE_F32;
  setp.eq.u32 in_f16, number, TYPE_F16;
  ld.param.u32 number, [arguments + SUM_OUT_TYPE];
  setp.eq.u32 out_f32, number, TYPE_F32;
  setp.eq.u32 out_bf16, number, TYPE_BF16;
  mov.u32 token, %ctaid.x;
  mul.wide.u32 first_choice, token, top_k;
  mov.u32 column, %tid.x;
  mov.u32 number, %ctaid.y;
  mad.lo.u32 column, number, UTILITY_THREADS, column;
  mul.lo.u32 column, column, WIDTH;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
NEXT_COLUMNS:
  setp.ge.u32 done, column, columns;
  @done ret;
  ld.param.u64 in, [arguments + SUM_IN];
  selp.b32 element_bytes, 4, 2, in_f32;
  mad.wide.u32 in, column, element_bytes, in;
  ld.param.u64 slot_address, [arguments + SUM_SLOTS];
  ld.param.u64 weight_address, [arguments + SUM_WEIGHTS];
  setp.ne.u64 weighted, weight_address, 0;
  mad.lo.u64 slot_address, first_choice, 4, slot_address;
  mad.lo.u64 weight_address, first_choice, 4, weight_address;
  FOR(`AT', 4, `
  mov.b32 REG(sum, AT), 0;')
  mov.b32 choice, 0;
NEXT_CHOICES:
  FOR(`CHOICE', SUM_UNROLL, `SUM_LOAD(CHOICE)')
  FOR(`CHOICE', SUM_UNROLL, `SUM_ADD(CHOICE)')
  add.u64 slot_address, slot_address, 4 * SUM_UNROLL;
  add.u64 weight_address, weight_address, 4 * SUM_UNROLL;
  add.u32 choice, choice, SUM_UNROLL;
  setp.lt.u32 more, choice, top_k;
  @more bra.uni NEXT_CHOICES;

  SUM_ADD_ADDEND
  SUM_POINT_AT(`SUM_OUT')
  FOR(`AT', CEIL_DIV(WIDTH, 2), `
  @out_bf16 cvt.rn.bf16x2.f32 REG(pair, AT), REG(sum, 2 * AT + 1), REG(sum, 2 * AT);
  @!out_bf16 cvt.rn.f16x2.f32 REG(pair, AT), REG(sum, 2 * AT + 1), REG(sum, 2 * AT);')
  IF(WIDTH == 1, `
  @out_f32 st.global.b32 [address], sum0;
  @!out_f32 st.global.u16 [address], pair0;', `
  @out_f32 st.global.v4.b32 [address], REGS(sum, 0, 4);
  @!out_f32 st.global.v2.b32 [address], {pair0, pair1};')
  mov.u32 number, %nctaid.y;
  mad.lo.u32 column, number, UTILITY_THREADS * WIDTH, column;
  bra NEXT_COLUMNS;
}')

ASSERT(SUM_VECTOR == 4, `the vector loads take four values')
SUM_KERNEL(moe_sum_vector, SUM_VECTOR)
SUM_KERNEL(moe_sum_scalar, 1)
