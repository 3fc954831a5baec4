// experts_sum: moe_sum_vector for a layer whose hidden rows and outputs were stored so as to stay in L2. It drops both
// from there, so that they never reach memory and leave the room to what follows.
//
// Contract: the outputs have 16 bits, their rows are whole lines of 128 bytes, and no two choices share one. Eight
// neighbouring lanes have read a line of each choice, and take one choice each. All threads share out the hidden rows.
m4_include(`ptx/frame/frame.m4')m4_dnl
m4_include(`ptx/utility/sum.m4')m4_dnl
m4_divert(-1)
ASSERT(LAYER_SUM_SUM == 0, `the arguments of the sum lie as in its own kernel')
DEF(`SUM_UNROLL', 10) // Qwen3-Next has as many choices
DEF(`SUM_HAS_ROUTES', 1)

m4_define(`DROP_ROWS', `{
  .reg .b32 choice, slot, line, lines;
  bar.warp.sync ALL_LANES;
  ARGUMENT(choices_left, SUM_TOP_K)
  bfe.u32 choice, column, 3, 3;
  mad.wide.s32 in, choice, -SUM_VECTOR_BYTES, in;
  WIDE_ARGUMENT(slot_address, SUM_SLOTS)
  mad.lo.u32 number, token, choices_left, choice;
  mad.wide.u32 slot_address, number, 4, slot_address;
next_choice:
  .pragma "nounroll";
  setp.lt.u32 wanted, choice, choices_left;
  @!wanted bra hidden;
  ld.global.u32 slot, [slot_address];
  setp.lt.u32 wanted, slot, rows;
  cvt.u64.u32 address, slot;
  mad.lo.u64 address, address, in_stride, in;
  @wanted discard.global.L2 [address], 128;
  add.u32 choice, choice, 8;
  add.u64 slot_address, slot_address, 32;
  bra next_choice;
hidden:
  ARGUMENT(number, SUM_COLUMNS)
  mad.lo.u32 line, token, number, column;
  shr.u32 line, line, 3;
  mov.u32 lines, %nctaid.x;
  mul.lo.u32 number, number, lines;
  shr.u32 number, number, 3;
  ARGUMENT(lines, LAYER_SUM_HIDDEN_LINES)
next_line:
  .pragma "nounroll";
  setp.lt.u32 wanted, line, lines;
  @!wanted bra dropped;
  WIDE_ARGUMENT(address, LAYER_SUM_HIDDEN)
  mad.wide.u32 address, line, 128, address;
  discard.global.L2 [address], 128;
  add.u32 line, line, number;
  bra next_line;
dropped:
  }')
m4_divert(0)m4_dnl
SUM_KERNEL(experts_sum, SUM_VECTOR_BYTES / 2, LAYER_SUM_BYTES, `DROP_ROWS')
