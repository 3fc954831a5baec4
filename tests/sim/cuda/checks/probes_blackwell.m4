// TENSOR_PROBE(name, `expected message', `body'): 64 columns at `tmem`, this warp's lanes of them at `lanes`, and zeros in
// the tile. Sums take columns 0 to 31, and scales 32 to 35.
m4_define(`TENSOR_PROBE', `PROBE($1, `$2', `
  @first_warp tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 64;
  FILL_TILE(0x40004040)
  ld.shared.b32 tmem, [slot];
  and.b32 lanes, thread, 96;
  mad.lo.u32 lanes, lanes, 1 << 16, tmem;
  $3
  tcgen05.fence::before_thread_sync;
  bar.sync 0;
  tcgen05.fence::after_thread_sync;
  @first_warp tcgen05.dealloc.cta_group::1.sync.aligned.b32 tmem, 64;')')

m4_define(`NVFP4_32_COLUMNS', 0x08080480)
m4_define(`COPY_SCALES', `$1 tcgen05.cp.cta_group::1.32x128b.warpx4 [tmem + 32], descriptor;')
m4_define(`COMMIT', `@leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [full];')

// PRODUCT(instruction descriptor, accumulate)
m4_define(`PRODUCT', `@leader tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16 [tmem], descriptor, descriptor,
    $1, [tmem + 32], [tmem + 32], $2;')
m4_define(`WHOLE_PRODUCT', `COPY_SCALES(@leader)
  PRODUCT(m4_ifelse(`$1', `', NVFP4_32_COLUMNS, `$1'), 0)
  COMMIT')
m4_define(`LOAD_SUMS', `tcgen05.ld.sync.aligned.32x32b.x2.b32 {v0, v1}, [lanes];')
m4_define(`FINISH_LOAD', `tcgen05.wait::ld.sync.aligned;')
m4_define(`AFTER', `$1 tcgen05.fence::after_thread_sync;')

TENSOR_PROBE(instruction_descriptor_bit, `instruction descriptor.*invalid', `
  CHOOSE(y, NVFP4_32_COLUMNS, NVFP4_32_COLUMNS | 0x1000)
  WHOLE_PRODUCT(y)
  WAIT(full, 0)')
TENSOR_PROBE(scale_id, `scale id', `
  CHOOSE(y, NVFP4_32_COLUMNS, NVFP4_32_COLUMNS | 0x20)
  WHOLE_PRODUCT(y)
  WAIT(full, 0)')
TENSOR_PROBE(scale_id_in_address, `do not start at lane 0', `
  CHOOSE(y, 0x80000020, 0x40000020)
  add.u32 y, y, tmem;
  COPY_SCALES(@leader)
  @leader tcgen05.mma.cta_group::1.kind::mxf4.block_scale.block32 [tmem], descriptor, descriptor,
      NVFP4_32_COLUMNS | 0x40800000, [y], [tmem + 32], 0;
  COMMIT
  WAIT(full, 0)')
TENSOR_PROBE(descriptor_version, `matrix descriptor.*invalid', `
  @faulty xor.b64 descriptor, descriptor, 1 << 46;
  WHOLE_PRODUCT
  WAIT(full, 0)')
TENSOR_PROBE(sums_past_allocation, `not allocated', `
  CHOOSE(y, NVFP4_32_COLUMNS, NVFP4_32_COLUMNS | 0x100000)
  WHOLE_PRODUCT(y)
  WAIT(full, 0)')
TENSOR_PROBE(accumulate_onto_nothing, `unwritten column', `
  COPY_SCALES(@leader)
  PRODUCT(NVFP4_32_COLUMNS, faulty)
  COMMIT
  WAIT(full, 0)')
TENSOR_PROBE(sums_loaded_early, `race|unwritten', `
  WHOLE_PRODUCT
  WAIT(full, 0, @faulty)
  AFTER
  LOAD_SUMS
  FINISH_LOAD')
TENSOR_PROBE(load_not_fenced, `missing tcgen05.fence', `
  WHOLE_PRODUCT
  WAIT(full, 0)
  AFTER(@!faulty)
  LOAD_SUMS
  FINISH_LOAD')
TENSOR_PROBE(register_used_early, `before that has been waited for', `
  WHOLE_PRODUCT
  WAIT(full, 0)
  AFTER
  LOAD_SUMS
  @faulty st.global.b32 [data], v0;
  FINISH_LOAD')
TENSOR_PROBE(load_not_finished, `dealloc.*race.*tcgen05.ld', `
  WHOLE_PRODUCT
  WAIT(full, 0)
  AFTER
  LOAD_SUMS
  @!faulty FINISH_LOAD')
TENSOR_PROBE(foreign_lanes, `cannot reach', `
  WHOLE_PRODUCT
  WAIT(full, 0)
  AFTER
  @faulty mov.b32 lanes, tmem;
  LOAD_SUMS
  FINISH_LOAD')
TENSOR_PROBE(scales_overwritten, `tcgen05.cp.*race.*tcgen05.mma', `
  WHOLE_PRODUCT
  WAIT(full, 0, @faulty)
  bar.sync 0;
  AFTER
  WHOLE_PRODUCT
  WAIT(full, 1)')
TENSOR_PROBE(operand_overwritten, `race.*tcgen05', `
  WHOLE_PRODUCT
  WAIT(full, 0, @faulty)
  @leader st.shared.b32 [tile], 1;')
TENSOR_PROBE(negative_scale, `top bit', `
  CHOOSE(y, 0x7f, 0x80)
  @leader st.shared.b32 [tile], y;
  fence.proxy.async;
  WHOLE_PRODUCT
  WAIT(full, 0)')
TENSOR_PROBE(never_freed, `still allocated', `
  @faulty ret;')
