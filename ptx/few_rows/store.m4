m4_divert(-1)
// From the warps' sums to stored results, always added in the same order.
// The sums go to shared memory as [slice][quad of tokens][weight row][4 tokens]. Lane l of warp (group, slice) then
// adds up row l of its group, for every (slices)th quad. In a cluster the lanes are shared out among the blocks: each
// block sends a lane's total to its owner's inbox, where an mbarrier counts the bytes, and the owner adds them by rank.

// QUADS(count, stride in bytes)
m4_define(`QUADS', `
  add.u32 $1, tokens, 3;
  shr.u32 $1, $1, 2;
  mad.lo.u32 $2, groups, GROUP_ROWS * 16, QUAD_PADDING;')

m4_define(`OPEN_CLUSTER', `{
  .reg .pred alone, opens;
  .reg .b32 inbox, quads, bytes;
  setp.eq.u32 alone, split_shift, 0;
  @alone bra.uni OPENED;
  setp.eq.u32 opens, thread, 0;
  @!opens bra ARRIVE;
  ARGUMENT(inbox, ARG_INBOX_AT)
  add.u32 inbox, inbox, ring;
  QUADS(quads, bytes)
  sub.u32 bytes, bytes, QUAD_PADDING;
  mul.lo.u32 bytes, bytes, quads;
  OPEN_INBOX(inbox + -BARRIER_BYTES, bytes, opens)
  fence.mbarrier_init.release.cluster;
ARRIVE:
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// A lane finishes the four tokens of `quad' in its column.
m4_define(`OWN_COLUMN', `
  add.u32 $1, first_column, lane;
  sub.s32 $2, last_column, $1;
  add.s32 $2, $2, 1;')

m4_define(`OWN_TOKENS', `
  shl.b32 $2, quad, 2;
  add.u32 $1, first_row, $2;
  mov.b32 $3, tokens;')

// The factors come while the first weights are on their way.
m4_define(`START_FINISH', `
  OPEN_FINISH(.param, arguments + ARG_FINISH, entry, 4, `ROW', 1, TWO_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  LOAD_FACTORS(`', 0)')

m4_define(`POINT_AT_RESULTS', `
  .reg .pred stores;
  .reg .b32 quads, quad_bytes, part_bytes, first_quad, sums_to, row_at;
  .reg .b64 result_at;
  {
  .reg .b32 own_g, t, within, column, row;
  // Read again, so that it holds no register during the steps.
  mov.u32 lane, %laneid;
  QUADS(quads, quad_bytes)
  ARGUMENT(part_bytes, ARG_PART_BYTES)
  SPLIT_BITS(own_g, t, lane, 2)
  SPLIT_BITS(first_quad, within, t, 1)
  OWN_ROW(sums_to, own_g)
  mad.lo.u32 sums_to, group, GROUP_ROWS, sums_to;
  mad.lo.u32 sums_to, sums_to, 2, within;
  mad.lo.u32 sums_to, sums_to, 8, ring;
  mad.lo.u32 sums_to, slice, part_bytes, sums_to;
  mad.lo.u32 sums_to, first_quad, quad_bytes, sums_to;
  mad.lo.u32 row_at, group, GROUP_ROWS, lane;
  mad.lo.u32 row_at, row_at, 16, ring;

  add.u32 column, first_column, lane;
  setp.le.and.u32 stores, column, last_column, !is_up;
  setp.lt.and.u32 stores, slice, quads, stores;
  mad.lo.u32 row, slice, 4, first_row;
  POINT_AT_REAL(result_at, FINISH_C, row, column)
  }')

m4_define(`SHARE_SUMS', `{
  .reg .pred wanted;
  .reg .b32 workers;
  mul.lo.u32 workers, groups, 32;
  shl.b32 workers, workers, slice_shift;
  IF(HAS_RING, `LEAVE_RING(sync)')
  FOR(`TILE', TOKEN_TILES, `
  setp.lt.u32 wanted, first_quad, quads;
  FOR(`ROW', 4, `
  @wanted st.shared.v2.f32 [sums_to + EVAL(128 * ROW)], REGS(sum, 8 * TILE + 2 * ROW, 2);')
  add.u32 first_quad, first_quad, 2;
  mad.lo.u32 sums_to, quad_bytes, 2, sums_to;')
  bar.sync 1, workers;
  }')

// Leaves row_at, parts and part_bytes describing the inbox. Lanes that own nothing leave.
m4_define(`EXCHANGE_SUMS', `{
  .reg .pred alone, done;
  .reg .b32 lane_shift, owner, within, inbox, barrier, to, at, quad, total<4>;
  setp.eq.u32 alone, split_shift, 0;
  @alone bra.uni EXCHANGED;
  barrier.cluster.wait;
  sub.u32 lane_shift, 5, split_shift;
  SPLIT_BITS(owner, within, lane, lane_shift)
  ARGUMENT(inbox, ARG_INBOX_AT)
  add.u32 inbox, inbox, ring;
  sub.u32 barrier, inbox, BARRIER_BYTES;
  mad.lo.u32 within, group, GROUP_ROWS, within;
  mad.lo.u32 inbox, within, 16, inbox;
  shl.b32 to, rank, lane_shift;
  mad.lo.u32 to, to, 16, inbox;
  mov.b32 quad, slice;
  setp.ge.u32 done, quad, quads;
  @done ret;
NEXT_TO_SEND:
  .pragma "nounroll";
  mad.lo.u32 at, quad, quad_bytes, row_at;
  SUM_AT_ONCE(total, 0, 4, at, part_bytes, parts, 2, 8)
  mad.lo.u32 at, quad, quad_bytes, to;
  SEND(total, 0, 4, at, 0, barrier, owner)
  add.u32 quad, quad, slices;
  setp.ge.u32 done, quad, quads;
  @!done bra.uni NEXT_TO_SEND;
  setp.ne.u32 done, owner, rank;
  @done ret;
  WAIT(barrier, 0)
  mov.b32 row_at, inbox;
  shl.b32 parts, 1, split_shift;
  shl.b32 part_bytes, 16, lane_shift;
EXCHANGED:
  }')

// STORE_QUAD(type, registers)
m4_define(`STORE_QUAD', `FOR(`AT', 4, `
  setp.gt.s32 wanted, tokens_left, AT;
  mad.lo.u64 address, result_stride, AT, result_at;
  @wanted st.global.$1 [address], REG($2, AT);')')

m4_define(`SUM_UP_SIDE', `{
  @!gated bra.uni SUMMED;
  mad.lo.u32 up_at, column_groups, GROUP_ROWS * 16, row_at;
  SUM_AT_ONCE(value, 4, 4, up_at, part_bytes, parts, 2, 8)
SUMMED:
  }')

m4_define(`STORE_SUMS', `{
  .reg .pred plain, gated, is_f16, is_f32, wanted;
  .reg .b16 half<4>;
  .reg .b32 quad, tokens_left, parts, up_at, value<8>, pair;
  .reg .b64 address, result_stride, rows;
  FINISH_KIND(plain, gated, is_f16, is_f32)
  WIDE_ARGUMENT(result_stride, ARG_FINISH + FINISH_C + REALS_STRIDE)
  mov.b32 parts, slices;
  SHARE_SUMS
  IF(SM >= 90, `EXCHANGE_SUMS')
  @!stores ret;
  mov.b32 quad, slice;
  mad.lo.u32 row_at, slice, quad_bytes, row_at;
NEXT_QUAD:
  .pragma "nounroll";
  SUM_AT_ONCE(value, 0, 4, row_at, part_bytes, parts, 2, 8)
  CLEAR(value, 4, 4)
  IF(NORMS, `SUM_UP_SIDE DIVIDE_QUAD')
  @!plain bra.uni NOT_PLAIN;
  SCALE(value)
STORE:
  mad.lo.s32 tokens_left, quad, -4, tokens;
  @is_f32 bra.uni STORE_F32;
  FOR(`AT', 2, `ROUND_PAIR(pair, REG(value, 2 * AT), REG(value, 2 * AT + 1), is_f16)
  mov.b32 REGS(half, 2 * AT, 2), pair;')
  STORE_QUAD(b16, half)
STORED:
  add.u32 quad, quad, slices;
  setp.lt.u32 wanted, quad, quads;
  @!wanted ret;
  mad.lo.u32 row_at, slices, quad_bytes, row_at;
  mul.wide.u32 rows, slices, 4;
  mad.lo.u64 result_at, rows, result_stride, result_at;
  bra.uni NEXT_QUAD;
STORE_F32:
  STORE_QUAD(f32, value)
  bra.uni STORED;
NOT_PLAIN:
  IF(NORMS, `', `SUM_UP_SIDE')
  FINISH_FULLY(value, STORE, STORE)
  }')
m4_divert(0)m4_dnl
