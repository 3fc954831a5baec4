// experts_arrange: copies 16-bit rows to x in the order of K in which the wide kernels expand weights, with zeros up to
// a whole slice, and clears the counts of pieces. It lets the product start once all earlier work has ended. In a layer
// its first blocks sort the choices meanwhile.
//
// Lane t of a product's quad has words 4t to 4t + 3 of a slice's 16. Thread w of a quad here takes their word w, and
// writes pair q of all four as chunk 8 * (w / 2) + 2q + w % 2. x may be the rows themselves, so a warp reads before it
// writes. Only the sort uses shared memory.
m4_include(`ptx/frame/frame.m4')m4_dnl
m4_include(`ptx/utility/sort.m4')m4_dnl
.extern .shared .align 1024 .b8 shared_memory[];
SET_OPERANDS(TYPE_NVFP4, TYPE_BF16)
.visible .entry experts_arrange(.param .align 8 .b8 arguments[ARRANGE_BYTES])
.maxnreg 32
{
  .reg .pred is, present;
  .reg .b32 block, thread, word, slice, slices, row, rows, k, column, working, raw<16>, pair<16>;
  .reg .b64 from, to, address, pitch;
  mov.u32 block, %ctaid.x;
  mov.u32 word, %tid.x;
  ARGUMENT(rows, ARRANGE_SORTING_BLOCKS)
  setp.lt.u32 is, block, rows;
  @is bra.uni sort;
  sub.u32 block, block, rows;
  mov.u32 thread, %ntid.x;
  mad.lo.u32 thread, block, thread, word;
  and.b32 word, word, 3;
  shr.u32 slice, thread, 2;
  ARGUMENT(slices, ARRANGE_SLICES)
  WIDE_ARGUMENT(to, ARRANGE_X)
  mad.wide.u32 to, slice, 2 * SLICE_COLUMNS, to;
  div.u32 row, slice, slices;
  mul.lo.u32 column, row, slices;
  sub.u32 column, slice, column;
  mul.lo.u32 column, column, SLICE_COLUMNS;
  mad.lo.u32 column, word, 8, column;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR

  ARGUMENT(rows, ARRANGE_COUNT_WORDS)
  WIDE_ARGUMENT(address, ARRANGE_COUNTS)
  mad.wide.u32 address, thread, 4, address;
  setp.lt.u32 is, thread, rows;
  @is st.global.u32 [address], 0;

  ARGUMENT(rows, ARRANGE_X_ROWS)
  WIDE_ARGUMENT(address, ARRANGE_END)
  setp.ne.u64 is, address, 0;
  mov.b32 k, rows;
  @is ld.global.s32 k, [address];
  min.s32 rows, rows, k;
  setp.ge.s32 is, row, rows;
  vote.sync.ballot.b32 working, !is, ALL_LANES;
  @is ret;
  WIDE_ARGUMENT(address, ARRANGE_ROW_INDEX)
  setp.ne.u64 is, address, 0;
  mad.wide.u32 address, row, 4, address;
  @is ld.global.u32 row, [address];
  ARGUMENT(rows, ARRANGE_A_ROWS)
  setp.lt.u32 present, row, rows;
  WIDE_ARGUMENT(from, ARRANGE_A)
  WIDE_ARGUMENT(pitch, ARRANGE_PITCH)
  cvt.u64.u32 address, row;
  mad.lo.u64 from, address, pitch, from;
  mad.wide.u32 from, column, 2, from;
  ARGUMENT(k, ARRANGE_K)
  sub.s32 k, k, column;
  FOR(`T', 4, `FOR(`I', 4, `
  mov.b32 REG(raw, 4 * T + I), 0;')
  setp.gt.and.s32 is, k, 32 * T, present;
  @is ld.global.v4.b32 REGS(raw, 4 * T, 4), [from + 64 * T];')
  FOR(`T', 4, `REORDER(pair, 4 * T, raw, 4 * T)')
  bar.warp.sync working;
  shr.u32 column, word, 1;
  mad.lo.u32 column, column, 6, word;
  mad.wide.u32 to, column, 16, to;
  FOR(`Q', 4, `
  st.global.v4.b32 [to + 32 * Q], {REG(pair, Q), REG(pair, 4 + Q), REG(pair, 8 + Q), REG(pair, 12 + Q)};')
  ret;
sort:
  SORT_CHOICES(ARRANGE_SORT, shared_memory)
}
