// The tma_ring kernels, for sm_90: the lookahead kernels' commonest products, with the copies taken off the warps
// that multiply. block.m4 gives the tiling.
//
// Contract. K is a multiple of 32; layouts are linear; activations have 16 bits and, like the codes, are aligned to 16
// bytes. The scales start and end on a GRANULE, though their rows need not.
//
// A stage, filled by the four warps of loaders.m4:
//   codes        [slab: a pair of slices][group][32 rows of 128 bytes], each such box in a tensor map's 128-byte swizzle
//   activations  [panel of 64 values of K][token_rows][128 bytes], likewise
//   scales       [weight row][a granule for each pair of slices, and an odd number in all]
//
// Who waits on what. For each stage, the loaders wait for `free', on which every worker warp arrives, and the workers
// for `scales', which also counts the tokens unless they are quantised first, and for their own box. Boxes come in any
// order, and so the last to come leaves little to do. Barrier 2 keeps the loaders in step, since memory answers roughly
// in the order of the requests.
// Barrier 0 publishes the mbarriers. The weights' first requests do not wait for it: their loaders learn of it at
// barrier 2. store.m4 orders the sums.

m4_include(`ptx/few_rows/block.m4')
m4_include(`ptx/few_rows/loaders.m4')
m4_include(`ptx/few_rows/tma_ring_norm.m4')

m4_define(`HAS_RING', 1)

// The mbarriers of a stage, from `barrier'.
m4_define(`SCALES_BARRIER', 0)
m4_define(`FREE_BARRIER', 8)
m4_define(`TOKENS_BARRIER', `IF(QUANTIZES, 16, 0)')
m4_define(`BOX_BARRIERS', 24)
DEF(`STAGE_BARRIER_BYTES', BOX_BARRIERS + 8 * (TMA_RING_MAX_THREADS / 32 - TMA_RING_LOADERS) / 2)
ASSERT(STAGE_BARRIER_BYTES * TMA_RING_MAX_STAGES == TMA_RING_BARRIER_BYTES, `the barriers fit')

// OPEN_BARRIERS(address of those of one stage)
m4_define(`OPEN_BARRIERS', `{
  .reg .pred again;
  .reg .b32 box, end;
  // Every lane of the other loaders arrives, and for a box one lane.
  @leader mbarrier.init.shared.b64 [$1 + SCALES_BARRIER], EVAL(32 * (3 - QUANTIZES));
  @leader mbarrier.init.shared.b64 [$1 + FREE_BARRIER], readers;
  IF(QUANTIZES, `@leader mbarrier.init.shared.b64 [$1 + TOKENS_BARRIER], 32;')
  mov.b32 box, $1;
  mad.lo.u32 end, worker_count, 4, box;
NEXT_BOX:
  .pragma "nounroll";
  @leader mbarrier.init.shared.b64 [box + BOX_BARRIERS], 1;
  add.u32 box, box, 8;
  setp.lt.u32 again, box, end;
  @again bra.uni NEXT_BOX;
  fence.mbarrier_init.release.cluster;
  }')

// The workers share out the stages after the first.
m4_define(`OPEN_LATER_BARRIERS', `{
  .reg .pred done;
  .reg .b32 own;
  mad.lo.u32 own, worker, STAGE_BARRIER_BYTES, barriers;
  add.u32 own, own, STAGE_BARRIER_BYTES;
NEXT_BARRIERS:
  .pragma "nounroll";
  setp.ge.u32 done, own, barriers_end;
  @done bra.uni OPENED;
  OPEN_BARRIERS(own)
  mad.lo.u32 own, readers, STAGE_BARRIER_BYTES, own;
  bra.uni NEXT_BARRIERS;
OPENED:
  bar.sync 0, threads;
  }')

// AWAIT(barrier's address): its phase of this `lap' round the ring.
m4_define(`AWAIT', `{
  .reg .b32 phase;
  and.b32 phase, lap, 1;
  WAIT($1, phase)
  }')

// NEXT_STEP(label): moves `stage', `barrier' and `lap' on, and repeats while any of K is left.
m4_define(`NEXT_STEP', `{
  .reg .pred wraps, more;
  add.u32 stage, stage, stage_bytes;
  add.u32 barrier, barrier, STAGE_BARRIER_BYTES;
  setp.eq.u32 wraps, barrier, barriers_end;
  @wraps mov.b32 stage, ring;
  @wraps mov.b32 barrier, barriers;
  @wraps add.u32 lap, lap, 1;
  sub.s32 k_left, k_left, step_k;
  setp.gt.s32 more, k_left, 0;
  @more bra.uni $1;
  }')

// Lane 4g + t reads chunk t of the rows own_row + 8i. Neighbouring g take rows four apart, and token_rows is 2 modulo
// 4, so that no eight lanes meet in a bank.
m4_define(`OWN_ROW', `
  mul.lo.u32 $1, $2, 9;
  bfe.u32 $1, $1, 1, 3;')

m4_define(`POINT_AT_OPERANDS', `
  .reg .b32 slice_k, box, code_at, scale_at, eight_rows, token_at<TOKEN_TILES>;
  {
  .reg .b32 g, t, own_row, row, chunk, number, pitch, start, stride, last_token;
  .reg .b64 own_weights;
  SPLIT_BITS(g, t, lane, 2)
  OWN_ROW(own_row, g)
  mul.lo.u32 slice_k, slice, SLICE_K;
  mad.lo.u32 chunk, slice, 4, t;

  shr.u32 row, slice, 1;
  mad.lo.u32 box, row, groups, group;
  mad.lo.u32 row, box, GROUP_ROWS, own_row;
  SWIZZLE(code_at, row, chunk)

  POINT_AT_OWN_WEIGHTS(own_weights, is_up)
  ld.param.u32 start, [own_weights + WEIGHTS_SCALES];
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_BATCH_STRIDE];
  mad.lo.u32 start, entry, stride, start;
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_STRIDE_1];
  add.u32 row, first_column, own_row;
  mad.lo.u32 start, row, stride, start;
  SCALE_PITCH(pitch)
  mad.lo.u32 row, group, GROUP_ROWS, own_row;
  ARGUMENT(number, ARG_SCALES_AT)
  mad.lo.u32 number, chunk, GRANULE / 8, number;
  mad.lo.u32 number, row, pitch, number;
  // Rows eight apart start at the same place within a granule.
  and.b32 start, start, GRANULE - 1;
  add.u32 scale_at, number, start;
  shl.b32 eight_rows, pitch, 3;

  // Absent tokens repeat the last one.
  sub.u32 last_token, tokens, 1;
  ARGUMENT(pitch, ARG_TOKEN_ROWS)
  ARGUMENT(start, ARG_TOKENS_AT)
  shr.u32 number, chunk, 1;
  mul.lo.u32 pitch, pitch, number;
  shl.b32 chunk, t, 2;
  FOR(`TILE', TOKEN_TILES, `
  add.u32 row, g, EVAL(8 * TILE);
  min.u32 row, row, last_token;
  add.u32 row, row, pitch;
  SWIZZLE(number, row, chunk)
  add.u32 REG(token_at, TILE), number, start;')
  }')

// READ_STORED(pairs, first, tile, word): the tokens that meet that word of the codes. READ_TOKENS reorders them.
m4_define(`READ_STORED', `{
  .reg .b32 stored_at;
  xor.b32 stored_at, REG(token_at, $3), EVAL(16 * $4);
  add.u32 stored_at, stored_at, stage;
  ld.shared.v4.b32 REGS($1, $2, 4), [stored_at];
  }')

m4_define(`READ_TOKENS', `{
  .reg .b32 loaded<4>;
  READ_STORED(loaded, 0, $3, $4)
  IF(NORMS, `WEIGH(loaded, $3, $4)')
  REORDER($1, $2, loaded, 0)
  }')

m4_define(`FETCH_OPERAND', `IF(QUANTIZES, `COPY($1, 0, raw, 16 * $2 + 4 * $3, 4)', `READ_TOKENS($1, 0, $2, $3)')')

m4_define(`TURN_OPERANDS', `IF(QUANTIZES, `MOVE_WORDS_DOWN(raw, TOKEN_TILES, 4)', `{
  .reg .b32 flip;
  and.b32 flip, $1, 1;
  mad.lo.u32 flip, flip, 32, 16;
  FOR(`TILE', TOKEN_TILES, `
  xor.b32 REG(token_at, TILE), REG(token_at, TILE), flip;')
  IF(NORMS, `xor.b32 gains_at, gains_at, flip;')
  }')')

// A lane holds whole blocks, and rounds them while the weights are still on their way.
m4_define(`QUANTIZE_TOKENS', `
  AWAIT(barrier + TOKENS_BARRIER)
  FOR(`TILE', TOKEN_TILES, `FOR(`WORD', 4, `READ_TOKENS(raw, 16 * TILE + 4 * WORD, TILE, WORD)')')
  ROUND_TO_MXFP4(raw, TOKEN_TILES, 16, carry)')

// The arrival alone does not keep the next bulk copy behind reads that are still on their way.
m4_define(`FREE_STAGE', `
  fence.proxy.async.shared::cta;
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared.b64 _, [barrier + FREE_BARRIER];')

// LEAVE_RING(sync or arrive): the sums will overlay it.
m4_define(`LEAVE_RING', `{
  .reg .b32 count;
  shl.b32 count, readers, 5;
  bar.$1 1, count;
  }')

m4_define(`WORK', `{
  .reg .pred idle;
  .reg .b32 at, carry, bytes<4>, codes<16>, raw<EVAL(16 * TOKEN_TILES)>;
  IF(QUANTIZES, `ARGUMENT(carry, ARG_INPUT + INPUT_PAIR_CARRY)')
STEP:
  .pragma "nounroll";
  setp.le.s32 idle, k_left, slice_k;
  @idle bra.uni WORKED;
  IF(QUANTIZES, `QUANTIZE_TOKENS')
  AWAIT(barrier + SCALES_BARRIER)
  mad.lo.u32 at, box, 8, barrier;
  AWAIT(at + BOX_BARRIERS)
  FOR(`ROW', 4, `
  mad.lo.u32 at, eight_rows, ROW, stage;
  add.u32 at, at, scale_at;
  ld.shared.IF(IS_NV, u16, u8) REG(bytes, ROW), [at];')
  add.u32 at, stage, code_at;
  FOR(`ROW', 4, `
  ld.shared.v4.b32 REGS(codes, 4 * ROW, 4), [at + EVAL(1024 * ROW)];')
  MULTIPLY
  FREE_STAGE
  NEXT_STEP(STEP)
WORKED:
  }')

// WORK_ON_TILES(whether a block with no tokens for the last tile leaves it out)
m4_define(`WORK_ON_TILES', `IF($1, `{
  .reg .pred few;
  setp.le.u32 few, tokens, EVAL(TOKENS - 8);
  @few bra.uni FEWER_TILES;
  WORK
  bra.uni TILES_DONE;
FEWER_TILES:
  DEF(`TOKEN_TILES', TOKENS / 8 - 1)
  WORK
  DEF(`TOKEN_TILES', TOKENS / 8)
TILES_DONE:
  }', `WORK')')

// KERNEL(name, weight type, operand type, tokens, registers, INPUT_ kind, whether it can spare a tile)
m4_define(`KERNEL', `
SET_TYPES($2, $3, $4)
DEF(`QUANTIZES', $6 == INPUT_QUANTIZE_FAST) DEF(`NORMS', $6 == INPUT_NORM)
.visible .entry $1(.param .align 64 .b8 arguments[TMA_RING_BYTES])
.maxnreg $5
{
  .reg .pred leader, loads;
  .reg .b32 stages, stage, stage_bytes, barrier, barriers, barriers_end, lap, worker_count, readers, threads;
  .reg .b64 maps;
  .reg .f32 sum<EVAL(8 * TOKEN_TILES)>;
  PREFETCH_MAPS
  PREFETCH_WEIGHTS
  LOCATE(TMA_RING_LOADERS)
  setp.eq.u32 leader, lane, 0;
  shl.b32 worker_count, groups, slice_shift;
  mad.lo.u32 readers, slices, NORMS, worker_count;
  mad.lo.u32 threads, readers, 32, 32 * TMA_RING_LOADERS;
  ARGUMENT(stages, ARG_STAGES)
  ARGUMENT(barriers, ARG_INBOX_AT)
  add.u32 barriers, barriers, ring;
  sub.u32 barriers, barriers, BARRIER_BYTES + TMA_RING_BARRIER_BYTES;
  ARGUMENT(stage_bytes, ARG_STAGE_BYTES)
  mad.lo.u32 barriers_end, stages, STAGE_BARRIER_BYTES, barriers;
  mov.b32 stage, ring;
  mov.b32 barrier, barriers;
  setp.lt.s32 loads, worker, 0;
  @!loads bra.uni WORKER;
  LOAD
  ret;
WORKER:
  IF(NORMS, `OPEN_NORM_OF_RING')
  OPEN_LATER_BARRIERS
  OPEN_CLUSTER
  POINT_AT_OPERANDS
  griddepcontrol.wait;
  griddepcontrol.launch_dependents;
  mov.b32 lap, 0;
  IF(NORMS, `@is_squarer bra.uni SQUARER;')
  START_FINISH
  CLEAR(sum, 0, 8 * TOKEN_TILES)
  WORK_ON_TILES($7)
  cp.async.wait_all;
  POINT_AT_RESULTS
  STORE_SUMS
  IF(NORMS, `
SQUARER:
  ADD_UP_SQUARES
  FIND_ROOTS
  ret;')
}')

IF(SM == 90, `TMA_RING_KERNELS(`KERNEL')')
