m4_divert(-1)
// How the blocks of a resident cluster add up a series. The first block has an inbox for each, as
// [mbarrier][other block][adding thread][side], so the others never wait for it. It adds their totals by rank.

// INBOX_OF(address, series)
m4_define(`INBOX_OF', `{
  .reg .b32 first;
  mad.lo.u32 first, slices, SLICE_BYTES, shared_base;
  ADD_ROWS($1, $2, RESIDENT_INBOX_BYTES, first)
  }')

// Each thread opens at most one, and the norm's comes last. The cluster's barrier must precede any sending.
m4_define(`OPEN_INBOXES', `{
  .reg .pred opens, of_norm;
  .reg .b32 at, bytes, blocks, count;
  mov.u32 blocks, %nctaid.x;
  setp.gt.u32 clustered, blocks, 1;
  @!clustered bra.uni OPENED;
  ARGUMENT(count, RESIDENT_SERIES)
  mad.lo.u32 at, lane, slices, slice;
  setp.eq.and.u32 of_norm, at, count, norms;
  setp.lt.or.u32 opens, at, count, of_norm;
  INBOX_OF(at, at)
  ARGUMENT(bytes, RESIDENT_MAIL_BYTES)
  mul.lo.u32 blocks, blocks, slices;
  @of_norm mul.lo.u32 bytes, blocks, RESIDENT_SQUARES_BYTES;
  OPEN_INBOX(at, bytes, opens)
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// GATHER_TOTALS(label): where the other blocks go on, having sent theirs.
m4_define(`GATHER_TOTALS', `{
  .reg .pred receives;
  .reg .b32 barrier, at, others, pitch;
  @!clustered bra.uni GATHERED;
  INBOX_OF(barrier, series)
  mad.lo.u32 at, thread, 8, barrier;
  add.u32 at, at, RESIDENT_BARRIER_BYTES;
  shl.b32 pitch, series_tiles, token_shift;
  mul.lo.u32 pitch, pitch, RESIDENT_SLOT_BYTES;
  setp.eq.u32 receives, rank, 0;
  @receives bra.uni RECEIVE;
  sub.u32 others, rank, 1;
  mad.lo.u32 at, others, pitch, at;
  SEND(total, 0, 2, at, 0, barrier, 0)
  bra $1;
RECEIVE:
  WAIT(barrier, 0)
  mov.u32 others, %nctaid.x;
  sub.u32 others, others, 1;
  ADD_IN_TURN(total, 0, 2, .shared, at, 0, pitch, others)
GATHERED:
  }')
m4_divert(0)m4_dnl
