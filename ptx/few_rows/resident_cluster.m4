m4_divert(-1)
// How the blocks of a resident cluster add up a tile. The first block has an inbox for each of its tiles, as
// [mbarrier][other block][adding thread][side], so the others never wait for it. It adds their totals by rank.

// Each thread opens at most one. The cluster's barrier must be waited for before the first tile ends.
m4_define(`OPEN_INBOXES', `{
  .reg .pred opens;
  .reg .b32 at, bytes, blocks, rounds;
  mov.u32 inbox, shared_memory;
  mad.lo.u32 inbox, slices, RESIDENT_SLICE_BYTES, inbox;
  mov.u32 blocks, %nctaid.x;
  setp.gt.u32 clustered, blocks, 1;
  @!clustered bra.uni OPENED;
  ARGUMENT(rounds, RESIDENT_ROUNDS)
  mad.lo.u32 at, lane, slices, slice;
  setp.lt.u32 opens, at, rounds;
  ADD_ROWS(at, at, RESIDENT_INBOX_BYTES, inbox)
  ARGUMENT(bytes, RESIDENT_MAIL_BYTES)
  OPEN_INBOX(at, bytes, opens)
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// GATHER_TOTALS(label): where the other blocks go on, having sent theirs.
m4_define(`GATHER_TOTALS', `{
  .reg .pred receives;
  .reg .b32 barrier, at, rank, others;
  @!clustered bra.uni GATHERED;
  mov.b32 barrier, inbox;
  ADD_ROWS(inbox, 1, RESIDENT_INBOX_BYTES, inbox)
  mov.u32 at, %tid.x;
  mad.lo.u32 at, at, 8, barrier;
  add.u32 at, at, RESIDENT_BARRIER_BYTES;
  mov.u32 rank, %ctaid.x;
  setp.eq.u32 receives, rank, 0;
  @receives bra.uni RECEIVE;
  sub.u32 rank, rank, 1;
  mad.lo.u32 at, rank, RESIDENT_SUMS_BYTES, at;
  SEND(total, 0, 2, at, 0, barrier, 0)
  bra.uni $1;
RECEIVE:
  WAIT(barrier, 0)
  mov.u32 others, %nctaid.x;
  sub.u32 others, others, 1;
  ADD_IN_TURN(total, 0, 2, .shared, at, 0, RESIDENT_SUMS_BYTES, others)
GATHERED:
  }')
m4_divert(0)m4_dnl
