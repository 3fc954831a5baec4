m4_divert(-1)
// With K split over a cluster, pass p of the epilogue is finished by block p % split. The others send it their sums,
// as [p / split][sender, not counting the owner][4][thread] of 16 bytes, and PARTIALS_FULL counts the bytes.
// The cluster's barrier, which every warp joined at its start, says that the owner's PARTIALS_FULL is set up.
// Where the sums have no room of their own they go over the stages, once CLUSTER_IDLE says that no block reads those.

m4_define(`PARTIAL_PITCH', `EVAL(GROUPS * 128 * 16)')

m4_define(`SEND_PASSES', `{
  .reg .b32 owner, round, slot, remote, remote_barrier, others;
  sub.u32 others, split, 1;
  barrier.cluster.wait.aligned;
  setp.ne.u32 is, partials_at, TOKENS_AT;
  @is bra.uni has_room;
  and.b32 owner, thread, 31;
  setp.lt.u32 is, owner, split;
  add.u32 remote, base, SHARED_CLUSTER_IDLE;
  @is mapa.shared::cluster.u32 remote, remote, owner;
  @is mbarrier.arrive.shared::cluster.b64 _, [remote];
  WAIT(base + SHARED_CLUSTER_IDLE, 0)
has_room:
  mov.b32 pass, 0;
  mov.b32 owner, 0;
  mov.b32 round, 0;
next_pass:
  setp.eq.u32 is, owner, rank;
  @is bra.uni sent;
  TAKE_PASS
  setp.gt.u32 is, rank, owner;
  add.u32 slot, round, rank;
  @is sub.u32 slot, slot, 1;
  mad.lo.u32 remote, slot, 4 * PARTIAL_PITCH, partials;
  mapa.shared::cluster.u32 remote, remote, owner;
  add.u32 remote_barrier, base, SHARED_PARTIALS_FULL;
  mapa.shared::cluster.u32 remote_barrier, remote_barrier, owner;
  FOR(`V', 4, `
  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [remote + V * PARTIAL_PITCH], REGS(value, 4 * V, 4),
    [remote_barrier];')
sent:
  add.u32 owner, owner, 1;
  setp.eq.u32 is, owner, split;
  @is mov.b32 owner, 0;
  @is add.u32 round, round, others;
  add.u32 pass, pass, 1;
  setp.lt.u32 is, pass, passes;
  @is bra.uni next_pass;
  // This block owns a pass of every whole round, and of the last if that reached it.
  setp.gt.u32 is, owner, rank;
  @is add.u32 round, round, others;
  mul.lo.u32 round, round, 4 * PARTIAL_PITCH;
  setp.eq.u32 is, thread, 0;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [base + SHARED_PARTIALS_FULL], round;
  WAIT(base + SHARED_PARTIALS_FULL, 0)
  }')

// Adds what was sent for the next pass that this block owns, in the order of the senders.
m4_define(`ADD_PARTIALS', `{
  .reg .b32 sender;
  .reg .f32 part<4>;
  mov.b32 sender, 1;
next_sender:
  .pragma "nounroll";
  FOR(`V', 4, `
  ld.shared.v4.f32 REGS(part, 0, 4), [partials + V * PARTIAL_PITCH];
  FOR(`I', 4, `
  add.rn.f32 REG(value, 4 * V + I), REG(value, 4 * V + I), REG(part, I);')')
  add.u32 partials, partials, 4 * PARTIAL_PITCH;
  add.u32 sender, sender, 1;
  setp.lt.u32 is, sender, split;
  @is bra.uni next_sender;
  }')
m4_divert(0)m4_dnl
