m4_divert(-1)
// The plain product's way out, which lets the next tile start while c is written. A warpgroup leaves up to 128 tokens of
// results on its tray, as rows of 128 bytes with the usual swizzle, and an order: their address, rows and columns. Its
// storer copies them to c in whole lines. An order with no address is the last.

DEF(`TRAY_THREADS', 128 + 32)
DEF(`ROWS_AT_ONCE', 32)

// OPEN_TRAY(warpgroup)
m4_define(`OPEN_TRAY', `
  .reg .pred has_tray;
  .reg .b32 tray, order, tray_free, tray_full;
  ARGUMENT(order, GEMM_TRAY_BYTES)
  setp.ne.u32 has_tray, order, 0;
  ARGUMENT(tray, GEMM_ROOM_AT)
  add.u32 tray, tray, base;
  mad.lo.u32 tray, $1, order, tray;
  mad.lo.u32 order, $1, 16, base;
  mad.lo.u32 tray_free, $1, 2, 1;
  add.u32 tray_full, tray_free, 1;')

// The warpgroup's first thread has the first row and column.
m4_define(`OPEN_OWN_TRAY', `
  .reg .pred orders;
  .reg .b32 own_tray;
  shr.u32 own_tray, warp, 2;
  OPEN_TRAY(own_tray)
  and.b32 own_tray, thread, 127;
  setp.eq.u32 orders, own_tray, 0;')

// FILL_TRAYS(label to go on at)
m4_define(`FILL_TRAYS', `{
  .reg .b32 at<2>, chunk, c_low, c_high;
  bfe.u32 chunk, thread, 4, 3;
  shl.b32 at0, t, 1;
  xor.b32 chunk, chunk, at0;
  mad.lo.u32 at0, at0, TRAY_ROW_BYTES, tray;
  mad.lo.u32 at0, chunk, 16, at0;
  and.b32 chunk, thread, 12;
  add.u32 at0, at0, chunk;
  xor.b32 at1, at0, EVAL(TRAY_ROW_BYTES + 16);
  FOR(`ROUND', MOST_PASSES / TRAY_PASSES, `
  bar.sync tray_free, TRAY_THREADS;
  mov.b64 {c_low, c_high}, c;
  @orders st.shared.v4.b32 [order + SHARED_ORDERS], {c_low, c_high, tokens_left, columns};
  FOR(`P', TRAY_PASSES, `
  IF(P, `setp.le.u32 is, passes, EVAL(ROUND * TRAY_PASSES + P);
  @is bra.uni filled;')
  IN_LINES(sum, 16 * (ROUND * TRAY_PASSES + P))
  SCALE(value)
  FOR(`E', 8, `
  cvt.rn.HALF2.f32 both, REG(value, 8 + E), REG(value, E);
  st.shared.b32 [REG(at, E % 2) + EVAL((PASS_TOKENS * P + E / 2 * 8) * TRAY_ROW_BYTES)], both;')')
  IF(!ROUND, `setp.le.u32 is, passes, TRAY_PASSES;
  @is bra.uni filled;
  bar.arrive tray_full, TRAY_THREADS;
  mad.wide.u32 c, c_pitch, EVAL(TRAY_PASSES * PASS_TOKENS), c;
  sub.s32 tokens_left, tokens_left, EVAL(TRAY_PASSES * PASS_TOKENS);')')
filled:
  bar.arrive tray_full, TRAY_THREADS;
  bra.uni $1;
  }')

m4_define(`CLOSE_TRAY', `{
  @!has_tray bra.uni closed;
  bar.sync tray_free, TRAY_THREADS;
  @orders st.shared.v4.b32 [order + SHARED_ORDERS], {0, 0, 0, 0};
  bar.arrive tray_full, TRAY_THREADS;
closed:
  }')

// Eight lanes take a row.
m4_define(`STORER', `{
  .reg .pred kept<EVAL(ROWS_AT_ONCE / 4)>;
  .reg .b32 group, row, chunk, from<2>, rows, columns, c_low, c_high, c_pitch, word<ROWS_AT_ONCE>;
  .reg .b64 to;
  sub.u32 group, warp, FIRST_STORER;
  OPEN_TRAY(group)
  setp.lt.and.u32 is, group, groups, has_tray;
  @!is bra.uni finished;
  shr.u32 row, lane, 3;
  and.b32 chunk, lane, 7;
  xor.b32 from0, chunk, row;
  mad.lo.u32 tray, from0, 16, tray;
  mad.lo.u32 tray, row, TRAY_ROW_BYTES, tray;
  ARGUMENT(c_pitch, GEMM_FINISH + FINISH_C + REALS_STRIDE)
  AWAIT_PREDECESSOR
next_order:
  bar.arrive tray_free, TRAY_THREADS;
  bar.sync tray_full, TRAY_THREADS;
  ld.shared.v4.b32 {c_low, c_high, rows, columns}, [order + SHARED_ORDERS];
  mov.b64 to, {c_low, c_high};
  setp.eq.u64 is, to, 0;
  @is bra.uni finished;
  min.s32 rows, rows, EVAL(TRAY_PASSES * PASS_TOKENS);
  mad.wide.u32 to, row, c_pitch, to;
  mad.wide.u32 to, chunk, 16, to;
  mad.lo.s32 columns, chunk, -8, columns;
  setp.gt.s32 is, columns, 0;
  selp.b32 columns, row, EVAL(TRAY_PASSES * PASS_TOKENS), is;
  mov.b32 from0, tray;
next_rows:
  .pragma "nounroll";
  xor.b32 from1, from0, 64;
  FOR(`R', ROWS_AT_ONCE / 4, `
  setp.lt.s32 REG(kept, R), columns, rows;
  sub.s32 rows, rows, 4;
  @REG(kept, R) ld.shared.v4.b32 REGS(word, 4 * R, 4), [REG(from, R % 2) + EVAL(4 * R * TRAY_ROW_BYTES)];')
  FOR(`R', ROWS_AT_ONCE / 4, `
  @REG(kept, R) st.global.v4.b32 [to], REGS(word, 4 * R, 4);
  mad.wide.u32 to, c_pitch, 4, to;')
  add.u32 from0, from0, EVAL(ROWS_AT_ONCE * TRAY_ROW_BYTES);
  setp.gt.s32 is, rows, 0;
  @is bra.uni next_rows;
  bra.uni next_order;
finished:
  }')
m4_divert(0)m4_dnl
