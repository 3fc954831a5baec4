m4_divert(-1)
// Places in the rings. A count of slices goes up by SLICE_STEP, and so gives their barriers and parities in few steps.

DEF(`SLICE_STEP', 8)

// A barrier takes a warp some 50 cycles, whichever lane has it, so the first warps share them out.
m4_define(`SET_UP_BARRIERS', `{
  .reg .pred elected;
  .reg .b32 at, fillers, readers;
  DEF(`SETTERS', MIN(WARPS - 4, MOST_SLICES))
  setp.ge.u32 is, warp, SETTERS;
  @is bra.uni barriers_set;
  elect.sync _|elected, ALL_LANES;
  mad.lo.u32 at, warp, SLICE_STEP, base;
  ARGUMENT(fillers, MID_FILLERS)
  and.b32 readers, warp, 1;
  sub.u32 fillers, fillers, readers;
  ARGUMENT(readers, MID_GROUPS)
  shl.b32 readers, readers, 2;
  @elected mbarrier.init.shared::cta.b64 [at + SHARED_INBOXES], 1;
  FOR(`TURN', CEIL_DIV(MOST_SLICES, SETTERS), `DEF(`FIRST', SETTERS * TURN)
  IF(TURN, `setp.lt.and.u32 elected, warp, EVAL(MOST_SLICES - FIRST), elected;')
  @elected mbarrier.init.shared::cta.b64 [at + EVAL(SHARED_LANDED + SLICE_STEP * FIRST)], 1;
  @elected mbarrier.init.shared::cta.b64 [at + EVAL(SHARED_FULL + SLICE_STEP * FIRST)], fillers;
  @elected mbarrier.init.shared::cta.b64 [at + EVAL(SHARED_EMPTY + SLICE_STEP * FIRST)], readers;')
  elect.sync _|elected, ALL_LANES;
  setp.lt.and.u32 elected, warp, GROUPS, elected;
  @elected mbarrier.init.shared::cta.b64 [at + SHARED_FIRSTS], 1;
  fence.mbarrier_init.release.cluster;
barriers_set:
  }')

// BARRIERS_OF(address, count)
m4_define(`BARRIERS_OF', `lop3.b32 $1, $2, EVAL(SLICE_STEP * MOST_SLICES - 1), base, 0xEA;')

// LAP_OF(parity, count)
m4_define(`LAP_OF', `bfe.u32 $1, $2, LOG2(SLICE_STEP * MOST_SLICES), 1;')

// AWAIT(address of a barrier, count)
m4_define(`AWAIT', `{
  .reg .b32 lap;
  LAP_OF(lap, $2)
  WAIT($1, lap)
  }')

// COUNT_SLICES(those of all the rounds)
m4_define(`COUNT_SLICES', `
  ARGUMENT($1, MID_ROUNDS)
  mul.lo.u32 $1, $1, stages;
  mul.lo.u32 $1, $1, EVAL(2 * SLICE_STEP);')

// ENTER(offset, ring) and ADVANCE(offset, ring)
m4_define(`ENTER', `ARGUMENT($1, $2 + RING_START)')
m4_define(`ADVANCE', `{
  .reg .pred ring_wraps;
  .reg .b32 ring_field;
  ARGUMENT(ring_field, $2 + RING_STEP)
  add.u32 $1, $1, ring_field;
  ARGUMENT(ring_field, $2 + RING_END)
  setp.eq.u32 ring_wraps, $1, ring_field;
  ARGUMENT(ring_field, $2 + RING_START)
  selp.b32 $1, ring_field, $1, ring_wraps;
  }')

// COUNT_ROUND(counter, count): sets `is' where it starts again.
m4_define(`COUNT_ROUND', `
  add.u32 $1, $1, 1;
  setp.eq.u32 is, $1, $2;
  selp.b32 $1, 0, $1, is;')
m4_divert(0)m4_dnl
