// Memory
PROBE(global_bounds, `out of bounds', `
  CHOOSE(x, TILE_BYTES - 2 * THREADS * 16, TILE_BYTES - 2 * THREADS * 16 + 16)
  mad.wide.u32 data, x, 1, data;
  st.global.b8 [data], x;')
PROBE(lost_carry, `out of bounds', `
  add.u64 wide, data, TILE_BYTES - 2 * THREADS * 16;
  mov.b64 {x, y}, data;
  add.u32 x, x, TILE_BYTES - 2 * THREADS * 16;
  @faulty mov.b64 wide, {x, y};
  ld.global.b32 x, [wide];')
PROBE(shared_bounds, `out of bounds', `
  CHOOSE(x, TILE_BYTES - 4, TILE_BYTES)
  add.u32 x, x, tile;
  @leader st.shared.b32 [x], thread;')
PROBE(misaligned_vector, `misaligned', `
  @faulty add.u64 data, data, 8;
  ld.global.v4.b32 REGS(v, 0, 4), [data];')
PROBE(unwritten_global, `unwritten global', `
  st.global.b16 [fresh], thread;
  @!faulty st.global.b16 [fresh + 2], thread;
  ld.global.b32 x, [fresh];')
PROBE(unwritten_shared, `unwritten byte', `
  st.shared.b8 [own], thread;
  @!faulty st.shared.b8 [own + 1], thread;
  ld.shared.b16 x, [own];')
PROBE(stale_read_only_load, `read-only load', `
  st.global.b32 [data], thread;
  @faulty ld.global.nc.b32 x, [data];')
PROBE(early_grid_read, `previous kernel', `
  @!faulty griddepcontrol.wait;
  ld.global.b32 x, [data];
  griddepcontrol.wait;
  st.global.b32 [data], x;')
PROBE(early_grid_write, `previous kernel', `
  @!faulty griddepcontrol.wait;
  st.global.b32 [data], thread;')

// Barriers
PROBE(read_before_barrier, `race|unwritten', `
  st.shared.b32 [own], thread;
  @!faulty bar.sync 0;
  ld.shared.b32 x, [other];')
PROBE(write_before_barrier, `race', `
  st.shared.b32 [own], thread;
  bar.sync 0;
  ld.shared.b32 x, [other];
  @!faulty bar.sync 0;
  st.shared.b32 [own], 1000;')
PROBE(neighbouring_bytes, `race', `
  shr.u32 x, thread, 5;
  @faulty shr.u32 x, x, 1;
  add.u32 x, x, tile;
  st.shared.b8 [x], thread;')
PROBE(neighbouring_lane, `missing bar.warp.sync', `
  st.shared.b32 [own], thread;
  @!faulty bar.warp.sync -1;
  xor.b32 x, own, 16;
  ld.shared.b32 x, [x];')
PROBE(neighbouring_lanes_copy, `missing bar.warp.sync', `
  cp.async.cg.shared.global [own], [data], 16;
  bar.warp.sync -1;
  cp.async.wait_all;
  ld.shared.b32 x, [own];
  @!faulty bar.warp.sync -1;
  xor.b32 x, own, 16;
  ld.shared.b32 x, [x];')
PROBE(barrier_count, `deadlock', `
  CHOOSE(x, THREADS, THREADS + 32)
  bar.sync 1, x;')
PROBE(divergent_shuffle, `guard is false', `
  and.pred p, faulty, leader;
  @!p shfl.sync.bfly.b32 x, thread, 1, 31, -1;')
PROBE(divergent_uniform_branch, `not uniform', `
  and.pred p, faulty, leader;
  @p bra.uni done;
  st.global.b32 [data], thread;
  done:')
PROBE(endless_poll, `deadlock', `
  @!leader ret;
  setp.eq.and.u32 p, rank, 0, !faulty;
  @p st.relaxed.gpu.global.b32 [data + THREADS * 16], 1;
  setp.eq.u32 p, rank, 1;
  again:
  @p ld.acquire.gpu.global.b32 x, [data];
  @p setp.eq.u32 p, x, 0;
  @p bra again;')

// Clusters
PROBE(remote_read_before_barrier, `race|unwritten', `
  st.shared.b32 [own], thread;
  CLUSTER_SYNC(@!faulty)
  xor.b32 y, rank, 1;
  mapa.shared::cluster.u32 x, own, y;
  ld.shared::cluster.b32 x, [x];
  CLUSTER_SYNC')
PROBE(exit_before_remote_store, `has exited', `
  xor.b32 y, rank, 1;
  mov.u32 x, full;
  mapa.shared::cluster.u32 x, x, y;
  mapa.shared::cluster.u32 y, own, y;
  @leader mbarrier.arrive.expect_tx.shared.b64 _, [full], THREADS * 4;
  st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [y], thread, [x];
  WAIT(full, 0, @faulty)')

// cp.async
PROBE(copy_group_count, `race.*cp.async', `
  FOR(`I', 2, `cp.async.cg.shared.global [own + I * THREADS * 16], [data], 16;
  cp.async.commit_group;')
  @faulty cp.async.wait_group 2;
  @!faulty cp.async.wait_group 1;
  ld.shared.b32 x, [own];
  cp.async.wait_all;')
PROBE(copy_arrival, `race|unwritten', `
  cp.async.cg.shared.global [own], [data], 16;
  @faulty mbarrier.arrive.shared.b64 _, [empty];
  @!faulty cp.async.mbarrier.arrive.noinc.shared.b64 [empty];
  WAIT(empty, 0)
  ld.shared.b32 x, [other];')

// mbarriers and TMA
PROBE(dropped_full_wait, `race|unwritten', `
  LOAD_BOX(tile, 0, BOX_BYTES, map)
  WAIT(full, 0, @faulty)
  ld.shared.b32 x, [tile];')
PROBE(wrong_parity, `race|unwritten', `
  LOAD_BOX(tile, 0, BOX_BYTES, map)
  CHOOSE(y, 0, 1)
  WAIT(full, y)
  ld.shared.b32 x, [tile];')
PROBE(wrong_byte_count, `deadlock', `
  CHOOSE(x, BOX_BYTES, BOX_BYTES + 16)
  LOAD_BOX(tile, 0, x, map)
  WAIT(full, 0)')
PROBE(stage_reused_early, `race|deadlock', `
  LOAD_BOX(tile, 0, BOX_BYTES, map)
  WAIT(full, 0)
  ld.shared.b32 x, [tile];
  fence.proxy.async;
  mbarrier.arrive.shared.b64 _, [empty];
  WAIT(empty, 0, @faulty)
  LOAD_BOX(tile, 0, BOX_BYTES, map)
  WAIT(full, 1)')
PROBE(mbarrier_not_yet_made, `race|not initialised', `
  @leader mbarrier.init.shared.b64 [slot], THREADS;
  @!faulty bar.sync 0;
  mbarrier.arrive.shared.b64 _, [slot];')
PROBE(mbarrier_overwritten, `overwritten', `
  and.pred p, faulty, leader;
  @p st.shared.b32 [full], thread;
  @leader mbarrier.arrive.shared.b64 _, [full];')
PROBE(box_column, `misaligned: the box', `
  CHOOSE(x, 16, 8)
  LOAD_BOX(tile, x, BOX_BYTES, map)
  WAIT(full, 0)')
PROBE(box_destination, `misaligned: the shared', `
  @faulty add.u32 tile, tile, 128;
  LOAD_BOX(tile, 0, BOX_BYTES, map)
  WAIT(full, 0)')
PROBE(map_not_acquired, `fence.proxy.tensormap', `
  @!leader ret;
  FOR(`I', 16, `ld.param.b64 wide, [arguments + 8 * I];
  st.global.b64 [fresh + 8 * I], wide;')
  fence.proxy.tensormap::generic.release.gpu;
  @!faulty fence.proxy.tensormap::generic.acquire.gpu [fresh], 128;
  LOAD_BOX(tile, 0, BOX_BYTES, fresh)
  WAIT(full, 0)')
PROBE(store_without_proxy_fence, `missing fence.proxy.async', `
  st.shared.v4.b32 [own], {1, 2, 3, 4};
  @!faulty fence.proxy.async;
  bar.sync 0;
  @leader cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [tile];
  @leader cp.async.bulk.commit_group;
  @leader cp.async.bulk.wait_group 0;')
PROBE(exit_during_store, `exits while a bulk store', `
  FILL_TILE(0)
  cp.async.bulk.global.shared::cta.bulk_group [data], [own], 16;
  cp.async.bulk.commit_group;
  @!faulty cp.async.bulk.wait_group.read 0;')

// wgmma
m4_define(`PRODUCT', `wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 REGS(v, 0, 4), $1, descriptor, 0, 1, 1, $2;
  wgmma.commit_group.sync.aligned;')
m4_define(`FINISH', `$1 wgmma.wait_group.sync.aligned 0;')
PROBE(descriptor_bit, `descriptor.*invalid', `
  CHOOSE(y, 0x40000040, 0x40004040)
  FILL_TILE(y)
  wgmma.fence.sync.aligned;
  PRODUCT(descriptor, `0, 0')
  FINISH')
PROBE(operand_overwritten, `race.*wgmma', `
  FILL_TILE(0x40000040)
  wgmma.fence.sync.aligned;
  PRODUCT(descriptor, `0, 0')
  and.pred p, faulty, leader;
  @p st.shared.b32 [tile], 1;
  FINISH
  @leader st.shared.b32 [tile], 2;')
PROBE(fragment_not_fenced, `missing wgmma.fence', `
  FILL_TILE(0x40000040)
  ld.shared.v4.b32 REGS(v, 4, 4), [own];
  wgmma.fence.sync.aligned;
  @faulty mov.b32 v5, 0;
  PRODUCT(`REGS(v, 4, 4)', 0)
  FINISH')
