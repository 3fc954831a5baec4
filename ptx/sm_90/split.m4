m4_divert(-1)
// With K split over a cluster, pass p of the epilogue is finished by block p % split. The others send it their sums,
// as [round p / split][sender, not counting the owner][4][thread] of 16 bytes. Each round has a PARTIALS_FULL to count
// its bytes, so that the first is finished while the others are on their way.
// The cluster's barrier, which every warp joined at its start, says that the owner's PARTIALS_FULL is set up.
// Where the sums have no room of their own they go over the stages, once CLUSTER_IDLE says that no block reads those.

m4_define(`PARTIAL_PITCH', `EVAL(GROUPS * 128 * 16)')

m4_define(`SEND_PASSES', `{
  .reg .b32 owner, round, slot, to, barrier, others, bytes;
  sub.u32 others, split, 1;
  barrier.cluster.wait.aligned;
  setp.ne.u32 is, partials_at, TOKENS_AT;
  @is bra.uni has_room;
  and.b32 owner, thread, 31;
  setp.lt.u32 is, owner, split;
  add.u32 barrier, base, SHARED_CLUSTER_IDLE;
  @is mapa.shared::cluster.u32 barrier, barrier, owner;
  @is mbarrier.arrive.shared::cluster.b64 _, [barrier];
  WAIT(base + SHARED_CLUSTER_IDLE, 0)
has_room:
  // A round that this block has no pass in is never waited for.
  mul.lo.u32 bytes, others, 4 * PARTIAL_PITCH;
  mad.lo.u32 barrier, thread, 8, base;
  setp.lt.u32 is, thread, MAX_ROUNDS;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [barrier + SHARED_PARTIALS_FULL], bytes;
  mov.b32 owner, 0;
  mov.b32 round, 0;
  FOR(`P', MOST_PASSES, `{
  IF(P, `setp.le.u32 is, passes, P;
  @is bra.uni all_sent;')
  setp.eq.u32 is, owner, rank;
  @is bra.uni sent;
  and.b32 own_passes, own_passes, ~EVAL(1 << P);
  setp.gt.u32 is, rank, owner;
  mad.lo.u32 slot, round, others, rank;
  @is sub.u32 slot, slot, 1;
  mad.lo.u32 to, slot, 4 * PARTIAL_PITCH, partials;
  mad.lo.u32 barrier, round, 8, base;
  add.u32 barrier, barrier, SHARED_PARTIALS_FULL;
  SEND(SUMS, 16 * P, 16, to, PARTIAL_PITCH, barrier, owner, MOST_TOKENS / 2)
sent:
  add.u32 owner, owner, 1;
  setp.eq.u32 is, owner, split;
  @is mov.b32 owner, 0;
  @is add.u32 round, round, 1;
  }')
all_sent:
  }')

// ADD_PARTIALS(sums, first): adds what was sent for the next pass that this block owns, in the order of the ranks,
// so that a token's bits do not depend on its pass. Twins are never asked for that.
m4_define(`ADD_PARTIALS', `{
  .reg .b32 senders, from, earlier<8>;
  WAIT(round_barrier + SHARED_PARTIALS_FULL, 0)
  add.u32 round_barrier, round_barrier, 8;
  sub.u32 senders, split, 1;
  IF(!TWINS, `setp.lt.u32 is, rank, 2;
  @is bra.uni in_order;
  FOR(`H', 2, `
  CLEAR(earlier, 0, 8)
  add.u32 from, partials, EVAL(2 * H * PARTIAL_PITCH);
  ADD_IN_TURN(earlier, 0, 8, .shared, from, PARTIAL_PITCH, 4 * PARTIAL_PITCH, rank)
  FOR(`V', 8, `
  add.rn.f32 REG($1, $2 + 8 * H + V), REG($1, $2 + 8 * H + V), REG(earlier, V);')')
  sub.u32 partials, from, 2 * PARTIAL_PITCH;
  sub.u32 senders, senders, rank;
  setp.eq.u32 is, senders, 0;
  @is bra.uni added;
in_order:')
  ADD_IN_TURN($1, $2, 16, .shared, partials, PARTIAL_PITCH, 4 * PARTIAL_PITCH, senders)
added:
  }')
m4_divert(0)m4_dnl
