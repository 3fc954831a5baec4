m4_divert(-1)
// The weighted sum of each token's rows, in the order of its choices, and then its addend, each product and sum
// rounded to float32.
// Block x is the token, and the blocks along y share out the row. A thread takes 16 bytes of each row, or one value.
// SUM_UNROLL rows are requested before the first is added. No shared memory, and no barrier.

DEF(`SUM_UNROLL', IF(SM == 90, 8, 4)) // more rows in flight have been timed on Hopper alone
DEF(`SUM_HAS_ROUTES', 0)               // 1 where the kernel before writes neither slots nor weights

// SUM_LOAD_SLOT(choice) and SUM_LOAD_ROW(choice): the weight and the raw bits of the row, where it is `present'.
m4_define(`SUM_LOAD_SLOT', `
  setp.gt.s32 present$1, choices_left, $1;
  mov.b32 slot$1, -1;
  mov.b32 weight$1, ONE;
  @present$1 ld.global.u32 slot$1, [slot_address + EVAL(4 * $1)];
  and.pred wanted, present$1, weighted;
  @wanted ld.global.f32 weight$1, [weight_address + EVAL(4 * $1)];')

m4_define(`SUM_LOAD_SLOTS', `FOR(`CHOICE', SUM_UNROLL, `SUM_LOAD_SLOT(CHOICE)')')

m4_define(`SUM_LOAD_ROW', `
  setp.lt.u32 present$1, slot$1, rows;
  cvt.u64.u32 address, slot$1;
  mad.lo.u64 address, address, in_stride, in;
  FOR(`AT', WORDS, `
  mov.b32 REG(raw, WORDS * $1 + AT), unset;')
  IF(WORDS == 4, `@present$1 ld.global.v4.b32 REGS(raw, 4 * $1, 4), [address];', `
  and.pred wanted, present$1, in_f32;
  @wanted ld.global.b32 raw$1, [address];
  xor.pred wanted, wanted, present$1;
  @wanted ld.global.u16 raw$1, [address];')')

// SUM_ADD(type of the rows)
m4_define(`SUM_ADD', `FOR(`CHOICE', SUM_UNROLL, `{
  .reg .b16 half<2>;
  @!REG(present, CHOICE) bra.uni ADDED;
  FOR(`AT', IF($1 == TYPE_F32, WORDS, WIDTH), `DEF(`WORD', WORDS * CHOICE + IF($1 == TYPE_F32, AT, AT / 2))
  IF($1 == TYPE_F32, `mov.b32 term, REG(raw, WORD);', `IF($1 == TYPE_F16, `mov.b32 {half0, half1}, REG(raw, WORD);
  cvt.f32.f16 term, REG(half, AT % 2);', `IF(AT % 2, `and.b32 term, REG(raw, WORD), 0xFFFF0000;',
  `shl.b32 term, REG(raw, WORD), 16;')')')
  mul.rn.f32 term, term, REG(weight, CHOICE);
  add.rn.f32 REG(sum, AT), REG(sum, AT), term;')
ADDED:
  }')')

// SUM_POINT_AT(SUM_OUT or SUM_ADDEND): this thread's columns of the token's row there.
m4_define(`SUM_POINT_AT', `
  WIDE_ARGUMENT(address, $1)
  ADD_STRIDES(address, token, .param, arguments + $1_STRIDE)
  selp.b32 number, 4, 2, out_f32;
  mad.wide.u32 address, column, number, address;')

// SUM_EACH_QUAD(`what to do with QUAD, of float32 if `wanted' and of 16 bits if `narrow''). Float32 rows give only one.
m4_define(`SUM_EACH_QUAD', `FOR(`QUAD', CEIL_DIV(WIDTH, 4), `
  and.pred wanted, out_f32, IF(QUAD, `!in_f32', out_f32);
  and.pred narrow, !out_f32, IF(QUAD, `!in_f32', `!out_f32');
  $1')')

m4_define(`SUM_ADD_ADDEND', `{
  WIDE_ARGUMENT(address, SUM_ADDEND)
  setp.eq.u64 done, address, 0;
  @done bra.uni ADDED;
  SUM_POINT_AT(`SUM_ADDEND')
  CLEAR(raw, 0, WIDTH)
  SUM_EACH_QUAD(`IF(WIDTH == 1, `@wanted ld.global.b32 raw0, [address];
  @narrow ld.global.u16 raw0, [address];', `@wanted ld.global.v4.b32 REGS(raw, 4 * QUAD, 4), [address + 16 * QUAD];
  @narrow ld.global.v2.b32 REGS(raw, 4 * QUAD, 2), [address + 8 * QUAD];')')
  FOR(`AT', WIDTH, `IF(AT % 2, `', `WIDEN_PAIR(value0, value1, REG(raw, AT / 4 * 4 + AT % 4 / 2), out_f16)')
  selp.b32 term, REG(raw, AT), REG(value, AT % 2), out_f32;
  add.rn.f32 REG(sum, AT), REG(sum, AT), term;')
ADDED:
  }')

// SUM_KERNEL(name, the most columns of a thread, bytes of arguments, `what to do once its columns are stored')
m4_define(`SUM_KERNEL', `DEF(`WIDTH', $2) DEF(`WORDS', CEIL_DIV(WIDTH, 2))
.visible .entry $1(.param .align 8 .b8 arguments[$3])
.maxntid SUM_MAX_THREADS
{
  .reg .pred done, wanted, narrow, weighted, in_f32, in_f16, out_f32, out_f16, present<SUM_UNROLL>;
  .reg .b32 token, column, width, threads, choices_left, rows, number, term, unset;
  .reg .b32 slot<SUM_UNROLL>, weight<SUM_UNROLL>, raw<EVAL(WORDS * SUM_UNROLL)>, value<2>, sum<8>, pair<2>;
  .reg .b64 slot_address, weight_address, in, in_stride, address;
  ARGUMENT(rows, SUM_ROWS)
  WIDE_ARGUMENT(in_stride, SUM_IN_STRIDE)
  REAL_TYPE(in_f16, in_f32, .param, arguments + SUM_IN_TYPE)
  REAL_TYPE(out_f16, out_f32, .param, arguments + SUM_OUT_TYPE)
  selp.b32 width, WORDS, WIDTH, in_f32;
  mov.u32 token, %ctaid.x;
  mov.u32 column, %tid.x;
  mov.u32 threads, %ntid.x;
  mov.u32 number, %ctaid.y;
  mad.lo.u32 column, number, threads, column;
  mul.lo.u32 column, column, width;
NEXT_COLUMNS:
  ARGUMENT(choices_left, SUM_TOP_K)
  mul.wide.u32 address, token, choices_left;
  WIDE_ARGUMENT(slot_address, SUM_SLOTS)
  WIDE_ARGUMENT(weight_address, SUM_WEIGHTS)
  setp.ne.u64 weighted, weight_address, 0;
  mad.lo.u64 slot_address, address, 4, slot_address;
  mad.lo.u64 weight_address, address, 4, weight_address;
  IF(SUM_HAS_ROUTES, `SUM_LOAD_SLOTS', `IF(SM == 90, `// The products have pushed these out of L2.
  prefetch.global.L2 [slot_address];
  @weighted prefetch.global.L2 [weight_address];')')
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  ARGUMENT(number, SUM_COLUMNS)
  setp.ge.u32 done, column, number;
  @done ret;
  WIDE_ARGUMENT(in, SUM_IN)
  selp.b32 number, 4, 2, in_f32;
  mad.wide.u32 in, column, number, in;
  CLEAR(sum, 0, 8)
NEXT_CHOICES:
  IF(SUM_HAS_ROUTES, `', `SUM_LOAD_SLOTS')
  FOR(`CHOICE', SUM_UNROLL, `SUM_LOAD_ROW(CHOICE)')
  @in_f32 bra.uni OF_F32;
  @in_f16 bra.uni OF_F16;
  SUM_ADD(TYPE_BF16)
ADDED_ALL:
  add.u64 slot_address, slot_address, 4 * SUM_UNROLL;
  add.u64 weight_address, weight_address, 4 * SUM_UNROLL;
  sub.s32 choices_left, choices_left, SUM_UNROLL;
  setp.le.s32 done, choices_left, 0;
  IF(SUM_HAS_ROUTES, `@done bra.uni SUMMED;
  SUM_LOAD_SLOTS
  bra.uni NEXT_CHOICES;
SUMMED:', `@!done bra.uni NEXT_CHOICES;')

  SUM_ADD_ADDEND
  SUM_POINT_AT(`SUM_OUT')
  SUM_EACH_QUAD(`FOR(`AT', MIN(WIDTH, 2), `
  ROUND_PAIR(REG(pair, AT), REG(sum, 4 * QUAD + 2 * AT), REG(sum, 4 * QUAD + 2 * AT + 1), out_f16)')
  IF(WIDTH == 1, `@wanted st.global.b32 [address], sum0;
  @narrow st.global.u16 [address], pair0;', `@wanted st.global.v4.b32 [address + 16 * QUAD], REGS(sum, 4 * QUAD, 4);
  @narrow st.global.v2.b32 [address + 8 * QUAD], {pair0, pair1};')')
  $4
  mov.u32 number, %nctaid.y;
  mul.lo.u32 number, number, threads;
  mad.lo.u32 column, number, width, column;
  ARGUMENT(number, SUM_COLUMNS)
  setp.ge.u32 done, column, number;
  @!done bra NEXT_COLUMNS;
  ret;
OF_F32:
  SUM_ADD(TYPE_F32)
  bra.uni ADDED_ALL;
OF_F16:
  SUM_ADD(TYPE_F16)
  bra.uni ADDED_ALL;
}')
m4_divert(0)m4_dnl
