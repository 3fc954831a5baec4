// Small sound kernels, each with one fault that the predicate `faulty` switches on, and the message that it must draw.
m4_divert(-1)

// PROBE(name, `expected message', `body'). The body may use:
//   tile, own, other   shared addresses: the tile, this thread's 16 bytes of it, and those of a thread in another warp
//   data, fresh        this thread's 16 bytes of a written and of an unwritten buffer
//   full, empty        mbarriers that await one arrival, and one from each thread
//   leader             thread 0
m4_define(`PROBE', `/`'/ probe $1 $2
.visible .entry $1(.param .align 64 .b8 arguments[ARGUMENT_BYTES]) .reqntid THREADS
{
  .shared .b64 full;
  .shared .b64 empty;
  .shared .b64 slot;
  .reg .b32 thread, rank, tile, own, other, x, y, v<8>, tmem, lanes;
  .reg .b64 data, fresh, map, wide, descriptor;
  .reg .pred faulty, leader, first_warp, p;
  mov.u32 thread, %tid.x;
  mov.u32 rank, %cluster_ctarank;
  ld.param.u32 x, [arguments + ARGUMENT_FAULTY];
  setp.ne.u32 faulty, x, 0;
  setp.eq.u32 leader, thread, 0;
  setp.lt.u32 first_warp, thread, 32;
  ld.param.u64 data, [arguments + ARGUMENT_DATA];
  ld.param.u64 fresh, [arguments + ARGUMENT_FRESH];
  mad.lo.u32 x, rank, THREADS, thread;
  mad.wide.u32 data, x, 16, data;
  mad.wide.u32 fresh, x, 16, fresh;
  cvta.param.u64 map, arguments;
  mov.u32 tile, dynamic;
  mad.lo.u32 own, thread, 16, tile;
  xor.b32 other, own, 32 * 16;
  @leader mbarrier.init.shared.b64 [full], 1;
  @leader mbarrier.init.shared.b64 [empty], THREADS;
  CLUSTER_SYNC
  m4_ifelse(m4_index(`$3', `griddepcontrol'), -1, `griddepcontrol.wait;')
  $3
  ret;
}')

m4_define(`CLUSTER_SYNC', `$1 barrier.cluster.arrive; $1 barrier.cluster.wait;')

// CHOOSE(register, sound, faulty)
m4_define(`CHOOSE', `selp.b32 $1, $3, $2, faulty;')

// WAIT(barrier, parity, guard that skips it)
m4_define(`WAIT', `{ m4_ifelse(`$3', `', `', `$3 bra done;')
  again: mbarrier.try_wait.parity.shared.b64 p, [$1], $2; @!p bra again; done: }')

// LOAD_BOX(destination, column, expected bytes, map)
m4_define(`LOAD_BOX', `@leader mbarrier.arrive.expect_tx.shared.b64 _, [full], $3;
  @leader cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [$1], [$4, {$2, 0}], [full];')

// Zeros in the whole tile, visible to the asynchronous proxy, and a descriptor for it with the given upper word.
m4_define(`FILL_TILE', `FOR(`PART', 8, `st.shared.v4.b32 [own + PART * THREADS * 16], {0, 0, 0, 0};')
  fence.proxy.async;
  bar.sync 0;
  bfe.u32 x, tile, 4, 14;
  mov.b64 descriptor, {x, $1};')
m4_divert(0)m4_dnl

.extern .shared .align 1024 .b8 dynamic[];

IF(SM == 90, `m4_include(`tests/sim/cuda/checks/probes_hopper.m4')', `m4_include(`tests/sim/cuda/checks/probes_blackwell.m4')')
