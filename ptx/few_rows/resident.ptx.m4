// The resident kernels: products whose few tokens fit a block's registers. With no tokens to fetch again, a step can be a
// long piece of few weight rows, and the grid reads the weights from end to end in the order in which they lie.
//
// Contract: that of paired.m4, with 16-bit activations and 8 positions or more. The scales start and end on a word,
// and NVFP4's rows are whole words. The tokens, counted up to a power of two, times the chunks of K fit 16 slots.
//
// Tiling. A tile is 8 positions; the last one moves back to be whole. Cluster i takes tiles i, i + clusters, and so on.
// A step is one chunk of K of a tile, and each of the 4 to 16 warps of each block has a slice of 256 values of it.
// Weights are the A operand of mma.m16n8k16, and the slots its N: slot (chunk << token_shift) + token holds that token's
// chunk, and a step keeps only the sums of its own chunk's slots. Lane 4g + t has position g, slots g and g + 8, and
// values 16t to 16t + 15 of each 64. Grid: (blocks of a cluster, clusters); before sm_90 a cluster is one block.
//
// Shared memory, for each slice: two stages as [side][position][codes, scales], and two sets of sums as
// [slot / 8][position][slot % 8][side]. Then come the inboxes of resident_cluster.m4, and any rows that the block norms.
//
// Who waits on what. A warp copies its own weights, two steps ahead; more is slower. Barriers 1 to 5 order the first
// copies. Barrier 0 publishes each step's sums, and thread 64 * (token / 8) + 8 * position + token % 8 adds them up in
// order. All wait for the preceding kernel, with constant weights once they have asked for the first.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/resident_cluster.m4')
m4_include(`ptx/few_rows/resident_weights.m4')

DEF(`SUMS_AT', 2 * STAGE_BYTES)
ASSERT(RESIDENT_SUMS_BYTES == RESIDENT_SLOTS * RESIDENT_POSITIONS * 8, `each position of each slot has two sums')
ASSERT(SUMS_AT + 2 * RESIDENT_SUMS_BYTES == RESIDENT_SLICE_BYTES, `a slice has room for its stages and sums')

m4_define(`COUNT_TOKENS', `
  ARGUMENT(tokens, PAIRED_INPUT + INPUT_ROWS)
  ARGUMENT(token_shift, RESIDENT_TOKEN_SHIFT)
  shl.b32 token_mask, 1, token_shift;
  sub.u32 token_mask, token_mask, 1;')

// READ_TOKENS(their shared address, or nothing to read a): slots without a token, and values past K, are zero.
m4_define(`READ_TOKENS', `
  FOR(`TILE', 2, `{
  .reg .pred present;
  .reg .b32 slot, chunk, token, own_k, offset;
  .reg .b64 from;
  add.u32 slot, g, 8 * TILE;
  shr.u32 chunk, slot, token_shift;
  and.b32 token, slot, token_mask;
  mad.lo.u32 own_k, k_slice, RESIDENT_SLICE_K / 16, t;
  shl.b32 own_k, own_k, 4;
  mad.lo.u32 own_k, chunk, chunk_k, own_k;
  m4_ifelse($1, `', `shl.b32 offset, own_k, 1;
  ADD_ROWS(offset, token, PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, offset)', `mad.lo.u32 offset, token, k, own_k;
  mad.lo.u32 offset, offset, 2, $1;')
  setp.lt.u32 present, token, tokens;
  sub.s32 own_k, k, own_k;
  selp.b32 own_k, own_k, 0, present;
  FOR(`UNIT', 4, `
  setp.gt.s32 present, own_k, 64 * UNIT;
  FOR(`WORD', 2, `DEF(`FIRST', 32 * TILE + 8 * UNIT + 4 * WORD)
  CLEAR(loaded, FIRST, 4)
  @present ld.m4_ifelse($1, `', global, shared).v4.b32 REGS(loaded, FIRST, 4),
    [m4_ifelse($1, `', from, offset) + EVAL(128 * UNIT + 16 * WORD)];')')
  }')')

// START_READING(`how to ask for the tokens'): between the first two steps' weights.
m4_define(`START_READING', `
  AWAIT_PREDECESSOR
  COUNT_TOKENS
  $1
  RELEASE_SUCCESSOR
  IF(SM >= 90, `OPEN_INBOXES')
  bar.sync 0;  // keeps the second step behind the first
  FETCH
  IF(SM >= 90, `@clustered barrier.cluster.wait;')')

m4_define(`NORM_TOKENS', `{
  .reg .b32 base, normed;
  OPEN_NORM(RESIDENT_NORM, NORM_ROW_VECTORS, norms)
  START_READING(`FETCH_ROWS_TO_NORM(PAIRED_INPUT)')
  mov.u32 base, shared_memory;
  NORM_TO_SHARED(normed, base)
  READ_TOKENS(normed)
  }')

// FIND_FACTOR(whether it is an MX_SCALE): for UNIT of 64 values and SIDE. NVFP4 makes those of two units at once.
m4_define(`FIND_FACTOR', `IF(IS_NV, `IF(UNIT % 2 == 0, `
  ld.shared.v2.b32 {bytes0, bytes1}, [row_at + EVAL(SCALES_AT + SIDE * SIDE_PITCH + 4 * UNIT)];
  prmt.b32 bytes0, bytes0, bytes1, own_bytes;
  NV_FACTORS(REG(factor, SIDE), REG(factor, 2 + SIDE), bytes0)')', `
  IF($1, `IF(SIDE, `MX_SCALES(REG(factor, UNIT % 2 * 2), REG(factor, UNIT % 2 * 2 + 1), REG(bytes, 2 * UNIT),
    REG(bytes, 2 * UNIT + 1))')',
  `MX_SMALL_FACTOR(REG(factor, UNIT % 2 * 2 + SIDE), REG(bytes, 2 * UNIT + SIDE))')')')

// MULTIPLY_UNITS(whether the factors are MX_SCALEs, tiles of slots)
m4_define(`MULTIPLY_UNITS', `FOR(`UNIT', 4, `
  FOR(`SIDE', 2, `
  ld.shared.v2.b32 REGS(codes, 2 * SIDE, 2), [codes_at + EVAL(SIDE * SIDE_PITCH + 32 * UNIT)];
  FIND_FACTOR($1)')
  FOR(`WORD', 2, `
  FOR(`SIDE', 2, `EXPAND(weight, 4 * SIDE, 1, REG(codes, 2 * SIDE + WORD), REG(factor, UNIT % 2 * 2 + SIDE), $1, SIDE)')
  FOR(`PAIR', 2, `FOR(`TILE', $2, `
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, 4 * TILE, 4),
    {REG(weight, 2 * PAIR), REG(weight, 2 * PAIR + 4), REG(weight, 2 * PAIR + 1), REG(weight, 2 * PAIR + 5)},
    REGS(operand, 32 * TILE + 8 * UNIT + 4 * WORD + 2 * PAIR, 2), REGS(sum, 4 * TILE, 4);')')')')')

// A row of scales may start anywhere in its first word.
m4_define(`READ_MX_SCALES', `{
  .reg .b32 offset, at;
  min.u32 offset, position, last_whole;
  ADD_ROWS(offset, offset, PAIRED_SCALE_STRIDE, scale_offset)
  FOR(`SIDE', 2, `
  ARGUMENT(at, PAIRED_SCALES + 8 * SIDE)
  add.u32 at, at, offset;
  and.b32 at, at, 3;
  add.u32 at, at, row_at;
  add.u32 at, at, own_bytes;
  FOR(`UNIT', 4, `
  ld.shared.u8 REG(bytes, 2 * UNIT + SIDE), [at + EVAL(SCALES_AT + SIDE * SIDE_PITCH + 2 * UNIT)];')')
  }')

m4_define(`MULTIPLY', `{
  .reg .pred large;
  .reg .b32 peak, codes<4>, bytes<8>, factor<4>, weight<8>, row_at, codes_at;
  mad.lo.u32 row_at, stage, STAGE_BYTES, own_row;
  mad.lo.u32 codes_at, t, 8, row_at;
  CLEAR(sum, 0, 8)
  IF(IS_NV, `', `READ_MX_SCALES
  mov.b32 peak, bytes0;
  FOR(`AT', 7, `
  max.u32 peak, peak, REG(bytes, AT + 1);')
  setp.gt.u32 large, peak, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  @!large bra.uni SMALL_SCALES;
  MULTIPLY_UNITS(1, 2)
  bra.uni MULTIPLIED;
SMALL_SCALES:')
  @two_tiles bra.uni TWO_TILES;  // an mma that is predicated off still costs half its time
  MULTIPLY_UNITS(0, 1)
  bra.uni MULTIPLIED;
TWO_TILES:
  MULTIPLY_UNITS(0, 2)
MULTIPLIED:
  }')

// OWN_POSITION(result, whether the tile before has it not, the tile's position): the one that the thread adds up.
m4_define(`OWN_POSITION', `
  min.u32 $1, $3, last_whole;
  add.u32 $1, $1, g_of_sums;
  setp.ge.u32 $2, $1, $3;')

// The thread's patch of the tile at `next_position', if its block is the one that stores.
m4_define(`OWN_COLUMN', `{
  .reg .pred own;
  .reg .b32 rank;
  OWN_POSITION($1, own, next_position)
  COLUMN_OF($1, $1)
  mov.u32 rank, %ctaid.x;
  setp.eq.and.u32 own, rank, 0, own;
  and.pred own, own, adds;
  selp.b32 $2, 2, 0, own;
  }')

m4_define(`OWN_TOKEN', `
  mov.b32 $1, own_slot;
  mov.b32 $2, own_slot;
  mov.b32 $3, tokens;')

// START_TILE(its position): what finishes it is on its way during its steps.
m4_define(`START_TILE', `{
  .reg .b32 next_position;
  mov.b32 next_position, $1;
  CLEAR(total, 0, 2)
  FETCH_AHEAD
  }')

m4_define(`STORE_TILE', `{
  .reg .pred kept0;
  .reg .b32 column, following;
  .reg .b64 result_at0;
  and.b32 own_slot, own_slot, token_mask;
  IF(SM >= 90, `GATHER_TOTALS(STORED)')
  OWN_POSITION(column, kept0, position)
  COLUMN_OF(column, column)
  POINT_AT_REAL(result_at0, FINISH_C, own_slot, column)
  WIDEN_BIASES
  STORE_TOKENS(total, 1, result_at, kept, `bra.uni STORED;')
STORED:
  add.u32 following, position, position_step;
  START_TILE(following)
  }')

m4_define(`ADD_SLICES', `{
  .reg .pred goes_on;
  .reg .b32 at, first, next_k, part<2>;
  mad.lo.u32 at, lane, 16, own_slice;
  mad.lo.u32 at, stage, RESIDENT_SUMS_BYTES, at;
  st.shared.v4.f32 [at + SUMS_AT], {sum0, sum2, sum1, sum3};
  @two_tiles st.shared.v4.f32 [at + SUMS_AT + RESIDENT_SUMS_BYTES / 2], {sum4, sum6, sum5, sum7};
  bar.sync 0;
  @!adds bra ADDED;
  and.b32 at, own_slot, 8;
  mad.lo.u32 at, at, 7, own_slot;
  mad.lo.u32 at, g_of_sums, 8, at;
  mov.u32 first, shared_memory;
  mad.lo.u32 at, at, 8, first;
  mad.lo.u32 at, stage, RESIDENT_SUMS_BYTES, at;
  add.u32 at, at, SUMS_AT;
  SUM_AT_ONCE(part, 0, 2, at, RESIDENT_SLICE_BYTES, slices, RESIDENT_LEAST_SLICES, RESIDENT_MOST_SLICES)
  FOR(`SIDE', 2, `
  add.rn.f32 REG(total, SIDE), REG(total, SIDE), REG(part, SIDE);')
  add.u32 own_slot, own_slot, token_mask;
  add.u32 own_slot, own_slot, 1;
  add.u32 next_k, step_k, chunk_k;
  setp.lt.u32 goes_on, next_k, k;
  @goes_on bra.uni ADDED;
  STORE_TILE
ADDED:
  }')

// It reads only the first cache line of the arguments.
m4_define(`LOCATE', `
  and.b32 lane, thread, 31;
  shr.u32 slice, thread, 5;
  bfe.u32 g, thread, 2, 3;
  and.b32 t, thread, 3;
  mov.u32 position, %ctaid.y;
  mul.lo.u32 position, position, RESIDENT_POSITIONS;
  mov.u32 position_step, %nctaid.y;
  mul.lo.u32 position_step, position_step, RESIDENT_POSITIONS;
  mov.u32 own_slice, shared_memory;
  mad.lo.u32 own_slice, slice, RESIDENT_SLICE_BYTES, own_slice;
  mad.lo.u32 own_row, g, ROW_PITCH, own_slice;
  ARGUMENT(last_position, PAIRED_LAST_POSITION)
  sub.u32 last_whole, last_position, RESIDENT_POSITIONS - 1;
  ld.param.u16 k, [arguments + PAIRED_LAST_BLOCK];
  mad.lo.u32 k, k, 32, 32;
  shr.u32 slices, threads, 5;
  mov.u32 k_slice, %ctaid.x;
  mad.lo.u32 k_slice, k_slice, slices, slice;
  mov.u32 chunk_k, %nctaid.x;
  mul.lo.u32 chunk_k, chunk_k, slices;
  mul.lo.u32 chunk_k, chunk_k, RESIDENT_SLICE_K;')

m4_define(`START_STEPS', `
  .reg .b32 used_slots;
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, 0, 1, 0, 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKEN')
  LOAD_MULTIPLIERS
  FOR(`WORD', 16, `REORDER(operand, 4 * WORD, loaded, 4 * WORD)')
  // Picks the scales of this lane from a row: a selection of two, or the offset of the first.
  IF(IS_NV, `mad.lo.u32 own_bytes, t, 0x11, 0x40;', `shr.u32 own_bytes, t, 1;')
  bfe.u32 g_of_sums, thread, 3, 3;
  shr.u32 own_slot, thread, 6;
  bfi.b32 own_slot, own_slot, thread, 3, 29;
  setp.lt.u32 adds, own_slot, tokens;
  ARGUMENT(used_slots, RESIDENT_USED_SLOTS)
  setp.gt.u32 two_tiles, used_slots, 8;
  mov.b32 step_k, 0;
  mov.b32 stage, 0;
  START_TILE(position)')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, weight type, operand type)
m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
.visible .entry $1(.param .align 16 .b8 arguments[RESIDENT_BYTES])
.maxnreg RESIDENT_REGISTERS
{
  .reg .pred more, two_tiles, adds, clustered, constant, norms;
  .reg .b32 thread, threads, lane, slice, k_slice, slices, g, t;
  .reg .b32 own_slice, own_row, own_bytes, own_slot, g_of_sums, inbox;
  .reg .b32 k, chunk_k, token_shift, token_mask, tokens, position, position_step, last_position, last_whole;
  .reg .b32 step_k, stage, loaded<64>, operand<64>;
  .reg .f32 sum<8>, total<2>;
  .reg .b64 read_once;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  AWAIT_TURN
  LOCATE
  createpolicy.fractional.L2::evict_first.b64 read_once, 1.0;
  START_FETCHING
  IS_SET(constant, PAIRED_CONSTANT_WEIGHTS)
  AWAIT_WEIGHTS(constant, `PREFETCH_STEP')
  FETCH
  PASS_TURN
  IF(IS_BF16, `IS_SET(norms, PAIRED_NORMS)
  @norms bra.uni NORM_FIRST;')
  START_READING(`READ_TOKENS()')
HAVE_TOKENS:
  START_STEPS
NEXT_STEP:
  .pragma "nounroll";
  cp.async.wait_group 1;
  bar.warp.sync ALL_LANES;
  MULTIPLY
  bar.warp.sync ALL_LANES;
  FETCH
  ADD_SLICES
  ADVANCE(position, step_k)
  xor.b32 stage, stage, 1;
  setp.le.u32 more, position, last_position;
  @more bra.uni NEXT_STEP;
  ret;
  IF(IS_BF16, `
NORM_FIRST:
  NORM_TOKENS
  bra.uni HAVE_TOKENS;')
}')

RESIDENT_KERNELS(`KERNEL')
