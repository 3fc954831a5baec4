m4_divert(-1)
// A consumer warpgroup's main loop. A step is 64 columns; a batch is four wgmmas: a whole step of one slab, or half a
// step of two. While one batch runs, the next is expanded into the other half of the fragment registers.

// The type and width of a wgmma are part of its opcode, so a jump table picks the tile's. BATCH(buffer, first k16).
m4_define(`BATCH', `{
  .reg .b32 low;
  .reg .b64 descriptor;
shapes: .branchtargets FOR(`W', 2 * WIDTHS, `IF(W, `, ')REG(shape, W)');
  brx.idx.uni shape_index, shapes;
  FOR(`W', 2 * WIDTHS, `
REG(shape, W):
  DEF(`WIDTH', W % WIDTHS * 8 + 8)
  wgmma.fence.sync.aligned;
  FOR(`J', 4 / SLABS, `
  add.u32 low, token_descriptor, 2 * (($2) + J);
  mov.b64 descriptor, {low, 0x40000040};  // 128-byte swizzle, 1024 bytes from 8 tokens to the next
  FOR(`L', SLABS, `
  wgmma.mma_async.sync.aligned.m64n`'WIDTH`'k16.f32.IF(W < WIDTHS, f16.f16, bf16.bf16)
    REGS(sum, L * MOST_TOKENS / 2, WIDTH / 2), REGS(fragment, 16 * $1 + 16 / SLABS * L + 4 * J, 4),
    descriptor, IF(($2) + J, 1, accumulating), 1, 1, 0;')')
  wgmma.commit_group.sync.aligned;
  bra.uni issued;')
issued:
  }')

// EXPAND_BATCH(mode): into buffer BUFFER, for half H of the step.
m4_define(`EXPAND_BATCH', `
  IF(H == 0, `FOR(`L', SLABS, `
  EXPAND_SCALES($1, REG(factor, 2 * L), REG(factor, 2 * L + 1), REG(scale, 2 * L), REG(scale, 2 * L + 1))')')
  FOR(`S', STREAMS, `FOR(`WORD', 2 / SLABS, `
  EXPAND_WORD($1, fragment, 16 * BUFFER + 8 * (S / 2 + WORD) + S % 2, 2, REG(code, 2 * S + H + WORD), REG(factor, S))')')')

// Reads the thread's 16 codes and their scale for each stream, first waiting where a new stage begins.
m4_define(`FETCH_WEIGHTS', `{
  .reg .pred continuing;
  .reg .b32 codes_at, scales_at, offset;
  setp.ne.u32 continuing, quarter, 0;
  @continuing bra.uni present;
  WEIGHT_STAGE(weight_slot, weight_barrier, weight_stage)
  WAIT(weight_barrier + SHARED_WEIGHTS_FULL, weight_parity)
  NEXT_STAGE(weight_stage, weight_parity, weight_stages)
present:
  shl.b32 offset, quarter, 5;
  xor.b32 offset, offset, thread_codes;
  add.u32 codes_at, weight_slot, offset;
  add.u32 offset, quarter, 0x4440;
  prmt.b32 offset, scale_offsets, 0, offset;
  FOR(`S', STREAMS, `
  ld.shared.v2.b32 REGS(code, 2 * S, 2), [codes_at + S * 32 * 128];
  add.u32 scales_at, weight_slot, offset;
  add.u32 scales_at, scales_at, REG(thread_scales, S);
  ld.shared.u8 REG(scale, S), [scales_at + SLABS * 64 * 128 + S * 32 * 16];')
  }')

// STEP(first buffer). The modes share one loop because ptxas would keep fragment registers for each loop.
m4_define(`STEP', `FOR(`H', SLABS, `
  DEF(`BUFFER', $1 + H)
  {
  @is_f16 bra.uni nv_f16;
  @is_mx bra.uni mx_bf16;
  EXPAND_BATCH(MODE_NV_BF16)
  bra.uni expanded;
mx_bf16:
  EXPAND_BATCH(MODE_MX_BF16)
  bra.uni expanded;
nv_f16:
  EXPAND_BATCH(MODE_NV_F16)
expanded:
  }
  IF(H == 0, `
  mov.b32 spent_barrier, token_barrier;
  mad.lo.u32 token_barrier, token_stage, 8, base;
  mad.lo.u32 token_descriptor, token_stage, descriptor_stride, first_descriptor;
  WAIT(token_barrier + SHARED_TOKENS_FULL, token_parity)
  NEXT_STAGE(token_stage, token_parity, token_stages)')
  BATCH(BUFFER, 2 * H)
  IF(H == SLABS - 1, `{
  .reg .pred stage_spent;
  sub.u32 steps, steps, 1;
  setp.eq.u32 last_step, steps, 0;
  add.u32 quarter, quarter, 1;
  and.b32 quarter, quarter, STEPS_PER_WEIGHT_STAGE - 1;
  setp.eq.or.u32 stage_spent, quarter, 0, last_step;
  and.pred stage_spent, stage_spent, leader;
  bar.warp.sync 0xFFFFFFFF;
  @stage_spent mbarrier.arrive.shared::cta.b64 _, [weight_barrier + SHARED_WEIGHTS_EMPTY];
  @last_step bra.uni fetched;
  FETCH_WEIGHTS
fetched:
  }')
  wgmma.wait_group.sync.aligned 1;
  IF(H == 0, `
  and.pred is, accumulating, leader;
  @is mbarrier.arrive.shared::cta.b64 _, [spent_barrier + SHARED_TOKENS_EMPTY];
  setp.eq.u32 accumulating, 0, 0;')')')

m4_define(`MAIN_LOOP', `{
  FETCH_WEIGHTS
next_step:
  STEP(0)
  IF(SLABS == 1, `
  @last_step bra.uni drain;
  STEP(1)')
  @!last_step bra.uni next_step;
drain:
  wgmma.wait_group.sync.aligned 0;
  }')

// Where each stream finds its scale in a stage. NVFP4 rows are aligned.
m4_define(`FIND_SCALES', `{
  .reg .b32 row, first_n, skew, own;
  .reg .b64 address;
  and.b32 own, thread, 3;
  @is_mx shr.u32 own, own, 1;
  setp.eq.u32 is, scale_layout, LAYOUT_AITER;
  @is shl.b32 own, own, 2;
  selp.b32 scale_offsets, 0x06040200, 0x0C080400, is_mx;
  selp.b32 scale_offsets, 0x0A020800, scale_offsets, is;
  and.b32 row, position, 31;
  mad.lo.u32 own, row, 16, own;
  FOR(`S', STREAMS, `
  mov.b32 REG(thread_scales, S), own;')
  @!is_mx bra.uni found;
  ld.shared.u32 first_n, [tile + TILE_FIRST_N];
  FOR(`S', STREAMS, `
  STREAM_ROW(row, first_n, position, S)
  STREAM_SCALES(address, row, S)
  cvt.u32.u64 skew, address;
  and.b32 skew, skew, 3;
  add.u32 REG(thread_scales, S), own, skew;')
found:
  }')

m4_define(`CONSUMER', `{
  DEF(`WIDTHS', MOST_TOKENS / 8)
  .reg .pred is, is_f16, accumulating, last_step;
  .reg .f32 sum<EVAL(SLABS * MOST_TOKENS / 2)>;
  .reg .b32 fragment<32>, code<EVAL(2 * STREAMS)>, scale<STREAMS>, factor<STREAMS>;
  .reg .b32 position, thread_codes, thread_scales<STREAMS>, scale_offsets, quarter, width_index, shape_index;
  .reg .b32 weight_stage, weight_parity, weight_slot, weight_barrier;
  .reg .b32 token_stage, token_parity, token_barrier, spent_barrier;
  .reg .b32 token_descriptor, first_descriptor, descriptor_stride;
  shr.u32 position, thread, 2;
  and.b32 thread_codes, position, 31;
  shl.b32 thread_codes, thread_codes, 4;
  bfi.b32 thread_codes, thread, thread_codes, 0, 4;
  shl.b32 thread_codes, thread_codes, 3;
  add.u32 first_descriptor, base, SHARED_STAGES;
  bfe.u32 first_descriptor, first_descriptor, 4, 14;
  shr.u32 descriptor_stride, token_stage_bytes, 4;
  mov.b32 weight_stage, 0;
  mov.b32 weight_parity, 0;
  mov.b32 token_stage, 0;
  mov.b32 token_parity, 0;
  mov.b32 token_barrier, 0;

next_tile:
  TAKE_TILE(finished)
  ld.shared.u32 width_index, [tile + TILE_TOKENS];
  shr.u32 width_index, width_index, 3;
  sub.u32 width_index, width_index, 1;
  // A shuffle tells ptxas that these are the same in every lane, so that the loop runs on uniform registers.
  shfl.sync.idx.b32 width_index, width_index, 0, 31, 0xFFFFFFFF;
  shfl.sync.idx.b32 steps, steps, 0, 31, 0xFFFFFFFF;
  FIND_SCALES
  mov.b32 quarter, 0;
  setp.ne.u32 accumulating, 0, 0;
  setp.eq.u32 is_f16, mode, MODE_NV_F16;
  selp.b32 shape_index, 0, WIDTHS, is_f16;
  add.u32 shape_index, shape_index, width_index;
  MAIN_LOOP
  @leader mbarrier.arrive.shared::cta.b64 _, [token_barrier + SHARED_TOKENS_EMPTY];
  EPILOGUE
  add.u32 tiles_taken, tiles_taken, 1;
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
