m4_include(`ptx/frame/arithmetic.m4')m4_dnl
m4_include(`ptx/frame/barriers.m4')m4_dnl
// A block copies one token's row. It opens a pass, and overlaps nothing before it.
.visible .entry embed(.param .align 8 .b8 arguments[EMBED_BYTES])
.maxntid EVAL(THREADS)
{
  .reg .pred done;
  .reg .b32 row, position, id, row_bytes, offset, word<4>;
  .reg .b64 from, to, address;
  RELEASE_SUCCESSOR
  WIDE_ARGUMENT(address, EMBED_AT)
  ld.global.u32 position, [address + CURSOR_POSITION];
  mov.u32 row, %ctaid.x;
  add.u32 position, position, row;
  WIDE_ARGUMENT(address, EMBED_TOKENS)
  mad.wide.u32 address, position, TOKEN_BYTES, address;
  ld.global.u32 id, [address + TOKEN_ID];
  ARGUMENT(row_bytes, EMBED_WIDTH)
  shl.b32 row_bytes, row_bytes, 1;
  WIDE_ARGUMENT(from, EMBED_TABLE)
  WIDE_ARGUMENT(to, EMBED_ROWS)
  mad.wide.u32 from, id, row_bytes, from;
  mad.wide.u32 to, row, row_bytes, to;
  mov.u32 offset, %tid.x;
  shl.b32 offset, offset, 4;
next:
  setp.ge.u32 done, offset, row_bytes;
  @done ret;
  mad.wide.u32 address, offset, 1, from;
  ld.global.v4.b32 REGS(word, 0, 4), [address];
  mad.wide.u32 address, offset, 1, to;
  st.global.v4.b32 [address], REGS(word, 0, 4);
  add.u32 offset, offset, 16 * THREADS;
  bra next;
}

// Leaves every lane with the largest rank, and among those that have it the largest flipped id.
m4_define(`WARP_BEST', `
  redux.sync.max.u32 top, rank, ALL_LANES;
  setp.eq.u32 is, rank, top;
  selp.b32 flipped_id, flipped_id, 0, is;
  redux.sync.max.u32 flipped_id, flipped_id, ALL_LANES;
  mov.b32 rank, top;')

// A thread takes one logit, as a rank that orders like it. Each block offers its best to the cursor, and the last
// block to arrive reads the result. Shared memory holds a word of 64 bits for each warp.
.visible .entry pick(.param .align 8 .b8 arguments[PICK_BYTES])
.maxntid PICK_THREADS
{
  .shared .align 8 .b8 warp_bests[256];
  .reg .pred is;
  .reg .b32 thread, id, flipped_id, rank, top, number, base, slot, position, logit;
  .reg .b64 logits, at, address, best;
  RELEASE_SUCCESSOR
  mov.u32 thread, %tid.x;
  mov.u32 id, %ctaid.x;
  mad.lo.u32 id, id, PICK_THREADS, thread;
  ARGUMENT(number, PICK_VOCABULARY)
  sub.u32 number, number, 1;
  min.u32 id, id, number;
  not.b32 flipped_id, id;
  WIDE_ARGUMENT(logits, PICK_LOGITS)
  mad.wide.u32 address, id, 4, logits;
  AWAIT_PREDECESSOR
  ld.global.b32 logit, [address];
  shr.s32 rank, logit, 31;
  or.b32 rank, rank, 0x80000000;
  xor.b32 rank, rank, logit;
  setp.nan.f32 is, logit, logit;
  @is mov.b32 rank, -1;
  WARP_BEST
  mov.u32 base, warp_bests;
  and.b32 number, thread, 31;
  setp.eq.u32 is, number, 0;
  shr.u32 slot, thread, 5;
  mad.lo.u32 slot, slot, 8, base;
  @is st.shared.v2.b32 [slot], {flipped_id, rank};
  bar.sync 0;
  setp.ge.u32 is, thread, 32;
  @is ret;
  mad.lo.u32 slot, thread, 8, base;
  ld.shared.v2.b32 {flipped_id, rank}, [slot];
  WARP_BEST
  setp.ne.u32 is, thread, 0;
  @is ret;

  WIDE_ARGUMENT(at, PICK_AT)
  mov.b64 best, {flipped_id, rank};
  red.relaxed.gpu.global.max.u64 [at + CURSOR_BEST], best;
  mov.u32 top, %nctaid.x;
  sub.u32 top, top, 1;
  atom.acq_rel.gpu.global.inc.u32 number, [at + CURSOR_ARRIVALS], top;
  setp.ne.u32 is, number, top;
  @is ret;
  atom.relaxed.gpu.global.exch.b64 best, [at + CURSOR_BEST], 0;
  ld.global.u32 position, [at + CURSOR_POSITION];
  cvt.u32.u64 flipped_id, best;
  not.b32 id, flipped_id;
  mad.wide.u32 address, id, 4, logits;
  ld.global.b32 logit, [address];
  ARGUMENT(number, PICK_COUNT)
  add.u32 position, position, number;
  st.global.u32 [at + CURSOR_POSITION], position;
  WIDE_ARGUMENT(address, PICK_TOKENS)
  mad.wide.u32 address, position, TOKEN_BYTES, address;
  st.global.b32 [address + TOKEN_ID], id;
  st.global.b32 [address + TOKEN_LOGIT], logit;
}
ASSERT(PICK_THREADS == 32 * 32, `one warp reads the bests of all')m4_dnl

// The grid strides over the values. Each is a hash of its index and the seed.
.visible .entry fill(.param .align 8 .b8 arguments[FILL_BYTES])
.maxntid EVAL(THREADS)
{
  .reg .pred done;
  .reg .b16 half;
  .reg .b32 number, seed, hash, value, centre, spread;
  .reg .b64 index, stride, count, values, address;
  WIDE_ARGUMENT(values, FILL_VALUES)
  WIDE_ARGUMENT(count, FILL_COUNT)
  ARGUMENT(seed, FILL_SEED)
  ARGUMENT(centre, FILL_CENTRE)
  ARGUMENT(spread, FILL_SPREAD)
  mov.u32 number, %tid.x;
  cvt.u64.u32 index, number;
  mov.u32 number, %ctaid.x;
  mad.wide.u32 index, number, THREADS, index;
  mov.u32 number, %nctaid.x;
  mul.wide.u32 stride, number, THREADS;
next:
  setp.ge.u64 done, index, count;
  @done ret;
  cvt.u32.u64 hash, index;
  mul.lo.u32 hash, hash, FILL_STEP;
  FOR(`ROUND', 3, `
  shr.u32 number, hash, 15;
  xor.b32 hash, hash, number;
  mad.lo.u32 hash, hash, FILL_MIXER, seed;')
  cvt.rn.f32.s32 value, hash;
  mul.rn.f32 value, value, 0f30000000;  // 2^-31
  fma.rn.f32 value, value, spread, centre;
  cvt.rn.bf16.f32 half, value;
  mad.lo.u64 address, index, 2, values;
  st.global.b16 [address], half;
  add.u64 index, index, stride;
  bra next;
}
