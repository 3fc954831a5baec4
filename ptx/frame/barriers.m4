m4_divert(-1)
// Waiting: for the kernels before and after, and in rings of stages.

m4_define(`AWAIT_PREDECESSOR', `IF(SM >= 90, `griddepcontrol.wait;')')
m4_define(`RELEASE_SUCCESSOR', `IF(SM >= 90, `griddepcontrol.launch_dependents;')')

// AWAIT_WEIGHTS(predicate that they are constant, `how to ask L2 for the first'). Otherwise the kernel before may still
// write them. A prefetch does no harm then, since all writes pass through L2.
m4_define(`AWAIT_WEIGHTS', `IF(SM >= 90, `{
  @$1 bra.uni weights_settled;
  $2
  griddepcontrol.wait;
weights_settled:
  }')')

// WAIT(address of an mbarrier, parity): until the phase of that parity is over. On a new one, parity 1 passes at once.
m4_define(`WAIT', `{
  .reg .pred wait_over;
wait_again:
  mbarrier.try_wait.parity.shared::cta.b64 wait_over, [$1], $2;
  @!wait_over bra wait_again;
  }')

// NEXT_STAGE(stage, parity, count)
m4_define(`NEXT_STAGE', `{
  .reg .pred stage_wraps;
  add.u32 $1, $1, 1;
  setp.eq.u32 stage_wraps, $1, $3;
  selp.b32 $1, 0, $1, stage_wraps;
  @stage_wraps xor.b32 $2, $2, 1;
  }')
m4_divert(0)m4_dnl
