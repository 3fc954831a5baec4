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

m4_define(`OPEN_INBOX', `{
  .reg .pred alone, follower;
  .reg .b32 inbox, quads, bytes;
  setp.eq.u32 alone, split_shift, 0;
  @alone bra.uni OPENED;
  setp.ne.u32 follower, thread, 0;
  @follower bra ARRIVE;
  ARGUMENT(inbox, ARG_INBOX_AT)
  add.u32 inbox, inbox, ring;
  QUADS(quads, bytes)
  sub.u32 bytes, bytes, QUAD_PADDING;
  mul.lo.u32 bytes, bytes, quads;
  mbarrier.init.shared.b64 [inbox + -BARRIER_BYTES], 1;
  mbarrier.arrive.expect_tx.relaxed.cta.shared.b64 _, [inbox + -BARRIER_BYTES], bytes;
  fence.mbarrier_init.release.cluster;
ARRIVE:
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// The global scales and biases of this lane's column, fetched while the first weights are on their way.
m4_define(`LOAD_FACTORS', `
  .reg .f32 a_global, multiplier<2>, bias<2>;
  {
  .reg .pred present, absent;
  .reg .b32 column, expert, number;
  .reg .b64 address, stride, wide;
  ARGUMENT(a_global, ARG_A_GLOBAL)
  WIDE_ARGUMENT(address, ARG_A_GLOBAL_PTR)
  TIMES_POINTED(a_global, address, 0)
  sub.u32 expert, weight_entry, entry;
  add.u32 column, first_column, lane;
  min.u32 column, column, last_column;
  FOR(`SIDE', 2, `DEF(`FIELDS', ARG_WEIGHTS + SIDE * WEIGHTS_SIZE) {
  ARGUMENT(REG(multiplier, SIDE), FIELDS + WEIGHTS_GLOBAL)
  WIDE_ARGUMENT(address, FIELDS + WEIGHTS_GLOBAL_PTR)
  TIMES_POINTED(REG(multiplier, SIDE), address, expert)
  mul.rn.f32 REG(multiplier, SIDE), REG(multiplier, SIDE), a_global;
  mov.b32 REG(bias, SIDE), 0;
  WIDE_ARGUMENT(address, FIELDS + WEIGHTS_BIAS)
  setp.ne.u64 present, address, 0;
  @!present bra.uni BIASED;
  WIDE_ARGUMENT(stride, FIELDS + WEIGHTS_BIAS_BATCH_STRIDE)
  cvt.u64.u32 wide, weight_entry;
  mad.lo.u64 address, wide, stride, address;
  ARGUMENT(number, FIELDS + WEIGHTS_BIAS_STRIDE)
  mad.wide.s32 address, column, number, address;
  ARGUMENT(number, FIELDS + WEIGHTS_BIAS_TYPE)
  LOAD_REAL(REG(bias, SIDE), address, number, present)
BIASED:
  }')
  }')

// ADD_PARTS(total, address): total<4> is the sum of `parts' (2, 4 or 8) quads, `part_bytes' apart.
m4_define(`ADD_PARTS', `{
  .reg .pred four, eight;
  .reg .b32 from, part<32>;
  setp.gt.u32 four, parts, 2;
  setp.gt.u32 eight, parts, 4;
  FOR(`PART', 8, `
  mad.lo.u32 from, part_bytes, PART, $2;
  IF(PART >= 2, `FOR(`AT', 4, `
  mov.b32 REG(part, 4 * PART + AT), 0;')
  @IF(PART >= 4, eight, four)') ld.shared.v4.f32 REGS(part, 4 * PART, 4), [from];')
  // A tree of sums, each left where one that has been used was.
  FOR(`AT', 4, `FOR(`PART', 7, `
  add.rn.f32 REG(part, 4 * PART + AT), REG(part, 8 * PART % 32 + AT), REG(part, (8 * PART + 4) % 32 + AT);')
  mov.b32 REG($1, AT), REG(part, 24 + AT);')
  }')

m4_define(`POINT_AT_RESULTS', `
  .reg .pred stores, is_f32, is_f16;
  .reg .b32 quads, quad_bytes, part_bytes, first_quad, sums_to, row_at;
  .reg .b64 result_at, result_stride;
  {
  .reg .b32 own_g, t, within, column, number;
  .reg .b64 wide;
  // Read again, so that they hold no registers during the steps.
  mov.u32 lane, %laneid;
  mov.u32 entry, %ctaid.z;
  QUADS(quads, quad_bytes)
  ARGUMENT(part_bytes, ARG_PART_BYTES)
  DIVIDE(own_g, t, lane, 2)
  DIVIDE(first_quad, within, t, 1)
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
  ARGUMENT(number, ARG_C_TYPE)
  setp.eq.u32 is_f32, number, TYPE_F32;
  setp.eq.u32 is_f16, number, TYPE_F16;
  WIDE_ARGUMENT(result_at, ARG_C)
  WIDE_ARGUMENT(result_stride, ARG_C_BATCH_STRIDE)
  cvt.u64.u32 wide, entry;
  mad.lo.u64 result_at, wide, result_stride, result_at;
  selp.b32 number, 4, 2, is_f32;
  mad.wide.u32 result_at, column, number, result_at;
  WIDE_ARGUMENT(result_stride, ARG_C_STRIDE)
  mad.lo.u32 number, slice, 4, first_row;
  cvt.u64.u32 wide, number;
  mad.lo.u64 result_at, wide, result_stride, result_at;
  }')

m4_define(`SHARE_SUMS', `{
  .reg .pred wanted;
  .reg .b32 workers;
  mul.lo.u32 workers, groups, 32;
  shl.b32 workers, workers, slice_shift;
  IF(HAS_RING, `bar.sync 1, workers;')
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
  .reg .b32 lane_shift, owner, within, inbox, barrier, remote, to, at, quad, total<4>;
  setp.eq.u32 alone, split_shift, 0;
  @alone bra.uni EXCHANGED;
  barrier.cluster.wait;
  sub.u32 lane_shift, 5, split_shift;
  DIVIDE(owner, within, lane, lane_shift)
  ARGUMENT(inbox, ARG_INBOX_AT)
  add.u32 inbox, inbox, ring;
  sub.u32 barrier, inbox, BARRIER_BYTES;
  mad.lo.u32 within, group, GROUP_ROWS, within;
  mad.lo.u32 inbox, within, 16, inbox;
  shl.b32 to, rank, lane_shift;
  mad.lo.u32 to, to, 16, inbox;
  mapa.shared::cluster.u32 remote, barrier, owner;
  mapa.shared::cluster.u32 to, to, owner;
  mov.b32 quad, slice;
  setp.ge.u32 done, quad, quads;
  @done ret;
SEND:
  .pragma "nounroll";
  mad.lo.u32 at, quad, quad_bytes, row_at;
  ADD_PARTS(total, at)
  mad.lo.u32 at, quad, quad_bytes, to;
  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [at], REGS(total, 0, 4), [remote];
  add.u32 quad, quad, slices;
  setp.ge.u32 done, quad, quads;
  @!done bra.uni SEND;
  setp.ne.u32 done, owner, rank;
  @done ret;
RECEIVE:
  mbarrier.try_wait.parity.acquire.cluster.shared.b64 done, [barrier], 0;
  @!done bra RECEIVE;
  mov.b32 row_at, inbox;
  shl.b32 parts, 1, split_shift;
  shl.b32 part_bytes, 16, lane_shift;
EXCHANGED:
  }')

// SCALE_AND_BIAS(total, side)
m4_define(`SCALE_AND_BIAS', `
  FOR(`AT', 4, `
  mul.rn.f32 REG($1, AT), REG($1, AT), unscale;
  fma.rn.f32 REG($1, AT), REG($1, AT), multiplier$2, bias$2;')')

// STORE_QUAD(type, register)
m4_define(`STORE_QUAD', `FOR(`AT', 4, `
  setp.gt.s32 wanted, tokens_left, AT;
  @wanted st.global.$1 [REG(address, AT)], REG($2, AT);')')

m4_define(`FINISH', `{
  .reg .pred plain, wanted;
  .reg .b16 half<4>;
  .reg .b32 tokens_left, parts, at, unscale, x<4>, u<4>, pair<2>;
  .reg .b64 address<4>, wide;
  ARGUMENT(unscale, ARG_UNSCALE)
  mov.b32 parts, slices;
  SHARE_SUMS
  IF(SM >= 90, `EXCHANGE_SUMS')
  @!stores ret;
  setp.eq.u32 plain, groups, column_groups;
  mad.lo.s32 tokens_left, slice, -4, tokens;
  mad.lo.u32 row_at, slice, quad_bytes, row_at;
NEXT_QUAD:
  .pragma "nounroll";
  ADD_PARTS(x, row_at)
  SCALE_AND_BIAS(x, 0)
  @plain bra STORE;
  mad.lo.u32 at, column_groups, GROUP_ROWS * 16, row_at;
  ADD_PARTS(u, at)
  SCALE_AND_BIAS(u, 1)
  LOAD_GATE(arguments + ARG_GATE)
  FOR(`AT', 4, `
  GATE(REG(x, AT), REG(x, AT), REG(u, AT))')
STORE:
  FOR(`AT', 4, `
  mad.lo.u64 REG(address, AT), result_stride, AT, result_at;')
  @is_f32 bra STORE_F32;
  FOR(`AT', 2, `
  @is_f16 cvt.rn.f16x2.f32 REG(pair, AT), REG(x, 2 * AT + 1), REG(x, 2 * AT);
  @!is_f16 cvt.rn.bf16x2.f32 REG(pair, AT), REG(x, 2 * AT + 1), REG(x, 2 * AT);
  mov.b32 REGS(half, 2 * AT, 2), REG(pair, AT);')
  STORE_QUAD(b16, half)
  bra STORED;
STORE_F32:
  STORE_QUAD(f32, x)
STORED:
  mad.lo.s32 tokens_left, slices, -4, tokens_left;
  setp.gt.s32 wanted, tokens_left, 0;
  @!wanted ret;
  mad.lo.u32 row_at, slices, quad_bytes, row_at;
  mul.wide.u32 wide, slices, 4;
  mad.lo.u64 result_at, wide, result_stride, result_at;
  bra NEXT_QUAD;
  }')
m4_divert(0)m4_dnl
