m4_divert(-1)
// How the blocks of a resident cluster add up a tile. The first block has an inbox for each of its tiles, as
// [mbarrier][other block][adding thread][side], so the others never wait for it. It adds their totals by rank.

// Each thread opens at most one. The cluster's barrier must be waited for before the first tile ends.
m4_define(`OPEN_INBOXES', `{
  .reg .pred opens;
  .reg .b32 at, bytes;
  mov.u32 inbox, shared_memory;
  mad.lo.u32 inbox, slices, RESIDENT_SLICE_BYTES, inbox;
  mov.u32 number, %nctaid.x;
  setp.gt.u32 clustered, number, 1;
  @!clustered bra.uni OPENED;
  ARGUMENT(number, RESIDENT_ROUNDS)
  mad.lo.u32 at, lane, slices, slice;
  setp.lt.u32 opens, at, number;
  ARGUMENT(number, RESIDENT_INBOX_BYTES)
  mad.lo.u32 at, at, number, inbox;
  ARGUMENT(bytes, RESIDENT_MAIL_BYTES)
  @opens mbarrier.init.shared.b64 [at], 1;
  @opens mbarrier.arrive.expect_tx.relaxed.cta.shared.b64 _, [at], bytes;
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// GATHER_TOTALS(label): where the other blocks go on, having sent theirs.
m4_define(`GATHER_TOTALS', `{
  .reg .pred done;
  .reg .b32 barrier, at, rank, part<2>;
  @!clustered bra.uni GATHERED;
  mov.b32 barrier, inbox;
  ARGUMENT(number, RESIDENT_INBOX_BYTES)
  add.u32 inbox, inbox, number;
  mov.u32 at, %tid.x;
  mad.lo.u32 at, at, 8, barrier;
  add.u32 at, at, RESIDENT_BARRIER_BYTES;
  mov.u32 rank, %ctaid.x;
  setp.eq.u32 is, rank, 0;
  @is bra.uni RECEIVE;
  sub.u32 rank, rank, 1;
  mad.lo.u32 at, rank, RESIDENT_SUMS_BYTES, at;
  mapa.shared::cluster.u32 at, at, 0;
  mapa.shared::cluster.u32 barrier, barrier, 0;
  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [at], {total0, total1}, [barrier];
  bra.uni $1;
RECEIVE:
  mbarrier.try_wait.parity.shared.b64 done, [barrier], 0;
  @!done bra RECEIVE;
NEXT_BLOCK:
  .pragma "nounroll";
  ld.shared.v2.f32 {part0, part1}, [at];
  FOR(`SIDE', 2, `
  add.rn.f32 REG(total, SIDE), REG(total, SIDE), REG(part, SIDE);')
  add.u32 at, at, RESIDENT_SUMS_BYTES;
  setp.lt.u32 is, at, inbox;
  @is bra NEXT_BLOCK;
GATHERED:
  }')
m4_divert(0)m4_dnl
