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
// values 16t to 16t + 15 of each 64. A series is some of a block's tiles, which it finishes at once, with a thread for
// each position and token: [tile][token / 8][position][token % 8].
// Grid: (blocks of a cluster, clusters); before sm_90 a cluster is one block.
//
// Shared memory, for each slice: two stages as [side][position][codes, scales], and two sets of sums as
// [slot / 8][position][slot % 8][side]. Then come the inboxes of resident_cluster.m4, and the squares of a norm.
//
// Who waits on what. A warp copies its own weights, two steps ahead; more is slower. Barriers 1 to 5 order the first
// copies. Barrier 0 publishes each step's sums, and the threads of its tile add them up in order. All wait for the
// preceding kernel, with constant weights once they have asked for the first.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/resident_cluster.m4')
m4_include(`ptx/few_rows/resident_multiply.m4')
m4_include(`ptx/few_rows/resident_norm.m4')
m4_include(`ptx/few_rows/resident_weights.m4')

m4_define(`PLANE_ORIGIN', `WIDE_ARGUMENT($1, $2)')
DEF(`STAGES', 2)
DEF(`SUMS_AT', 2 * STAGE_BYTES)
ASSERT(RESIDENT_SUMS_BYTES == RESIDENT_SLOTS * RESIDENT_POSITIONS * 8, `each position of each slot has two sums')
ASSERT(SUMS_AT + 2 * RESIDENT_SUMS_BYTES == RESIDENT_SLICE_BYTES, `a slice has room for its stages and sums')

m4_define(`COUNT_TOKENS', `
  ARGUMENT(tokens, PAIRED_INPUT + INPUT_ROWS)
  ARGUMENT(token_shift, RESIDENT_TOKEN_SHIFT)
  shl.b32 token_mask, 1, token_shift;
  sub.u32 token_mask, token_mask, 1;
  ARGUMENT(used_slots, RESIDENT_USED_SLOTS)
  setp.gt.u32 two_tiles, used_slots, 8;')

// OWN_SLOT(its token, the lane's first value of K in it, tile of slots)
m4_define(`OWN_SLOT', `{
  .reg .b32 slot, chunk;
  add.u32 slot, g, 8 * $3;
  shr.u32 chunk, slot, token_shift;
  and.b32 $1, slot, token_mask;
  mad.lo.u32 $2, k_slice, RESIDENT_SLICE_K / 16, t;
  shl.b32 $2, $2, 4;
  mad.lo.u32 $2, chunk, chunk_k, $2;
  }')

// READ_SLOT(registers, first, tile of slots, field of the values' address, field of their rows' stride or nothing).
// Slots without a token, and values past K, are zero.
m4_define(`READ_SLOT', `{
  .reg .pred present;
  .reg .b32 token, own_k, offset;
  .reg .b64 from;
  OWN_SLOT(token, own_k, $3)
  shl.b32 offset, own_k, 1;
  m4_ifelse($5, `', `', `ADD_ROWS(offset, token, $5, offset)')
  POINT(from, $4, offset)
  setp.lt.u32 present, token, tokens;
  sub.s32 own_k, k, own_k;
  selp.b32 own_k, own_k, 0, present;
  FOR(`UNIT', 4, `
  setp.gt.s32 present, own_k, 64 * UNIT;
  FOR(`WORD', 2, `DEF(`FIRST', $2 + 8 * UNIT + 4 * WORD)
  CLEAR($1, FIRST, 4)
  @present ld.global.v4.b32 REGS($1, FIRST, 4), [from + EVAL(128 * UNIT + 16 * WORD)];')')
  }')

// START_READING(`what else to ask for'): the tokens come between the first two steps' weights.
m4_define(`START_READING', `
  AWAIT_PREDECESSOR
  COUNT_TOKENS
  FOR(`TILE', 2, `READ_SLOT(loaded, 32 * TILE, TILE, PAIRED_A, PAIRED_A_STRIDE)')
  $1
  FETCH_MULTIPLIERS
  RELEASE_SUCCESSOR
  IF(SM >= 90, `OPEN_INBOXES')
  bar.sync 0;  // keeps the second step behind the first
  FETCH
  IF(SM >= 90, `@clustered barrier.cluster.wait;')')

// OWN_POSITION(result, whether it exists and the tile before has it not): the one that the thread adds up.
m4_define(`OWN_POSITION', `
  min.u32 $1, own_tile, last_whole;
  add.u32 $1, $1, g_of_sums;
  setp.ge.u32 $2, $1, own_tile;')

// The thread's patch of the series, if its block is the one that stores.
m4_define(`OWN_COLUMN', `{
  .reg .pred own;
  .reg .b32 rank;
  OWN_POSITION($1, own)
  COLUMN_OF($1, $1)
  mov.u32 rank, %ctaid.x;
  setp.eq.and.u32 own, rank, 0, own;
  and.pred own, own, adds;
  selp.b32 $2, 2, 0, own;
  }')

m4_define(`OWN_TOKEN', `
  and.b32 $1, own_slot, token_mask;
  mov.b32 $2, $1;
  mov.b32 $3, tokens;')

// What finishes a series is on its way during its steps.
m4_define(`START_SERIES', `{
  .reg .pred has_patches;
  CLEAR(total, 0, 2)
  ARGUMENT(tiles_left, RESIDENT_SERIES_TILES)
  vote.sync.any.pred has_patches, adds, ALL_LANES;
  FETCH_AHEAD(has_patches)
  }')

m4_define(`FINISH_SERIES', `{
  .reg .pred kept0;
  .reg .b32 column;
  .reg .b64 result_at0;
  and.b32 own_slot, own_slot, token_mask;
  @!adds bra STORED;
  IF(SM >= 90, `GATHER_TOTALS(STORED)')
  OWN_POSITION(column, kept0)
  IF(IS_BF16, `DIVIDE_TOTALS(column)')
  COLUMN_OF(column, column)
  POINT_AT_REAL(result_at0, FINISH_C, own_slot, column)
  WIDEN_BIASES
  STORE_TOKENS(total, 1, result_at, kept, `bra STORED;')
STORED:
  }')

m4_define(`ADD_SLICES', `{
  .reg .pred in_turn;
  .reg .b32 at, first, part<2>;
  mad.lo.u32 at, lane, 16, own_slice;
  mad.lo.u32 at, stage, RESIDENT_SUMS_BYTES, at;
  st.shared.v4.f32 [at + SUMS_AT], {sum0, sum2, sum1, sum3};
  @two_tiles st.shared.v4.f32 [at + SUMS_AT + RESIDENT_SUMS_BYTES / 2], {sum4, sum6, sum5, sum7};
  setp.eq.and.u32 in_turn, own_tile, position, adds;
  bar.sync 0;
  IF(IS_BF16, `FIND_INVERSE_RMS')
  @!in_turn bra ADDED;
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

m4_define(`FIND_PATCH', `{
  .reg .b32 low_bits, rest, tile;
  min.u32 low_bits, token_shift, 3;
  SPLIT_BITS(rest, own_slot, thread, low_bits)
  and.b32 g_of_sums, rest, 7;
  and.b32 rest, rest, 8;
  add.u32 own_slot, own_slot, rest;
  and.b32 own_slot, own_slot, token_mask;
  shr.u32 tile, thread, 3;
  shr.u32 tile, tile, token_shift;
  mad.lo.u32 own_tile, tile, position_step, position;
  ARGUMENT(series_tiles, RESIDENT_SERIES_TILES)
  setp.lt.u32 adds, tile, series_tiles;
  setp.lt.and.u32 adds, own_slot, tokens, adds;
  }')

m4_define(`START_STEPS', `
  JOIN_MULTIPLIERS
  FOR(`WORD', 16, `REORDER(operand, 4 * WORD, loaded, 4 * WORD)')
  FIND_OWN_BYTES
  mov.b32 step_k, 0;
  mov.b32 stage, 0;')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, weight type, operand type)
m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
.visible .entry $1(.param .align 16 .b8 arguments[RESIDENT_BYTES])
.maxnreg RESIDENT_REGISTERS
{
  .reg .pred more, two_tiles, adds, goes_on, clustered, constant, norms;
  .reg .b32 thread, threads, lane, slice, k_slice, slices, g, t;
  .reg .b32 own_slice, own_row, own_bytes, own_slot, own_tile, g_of_sums, inbox, inverse_rms;
  .reg .b32 k, chunk_k, token_shift, token_mask, tokens, position, position_step, last_position, last_whole;
  .reg .b32 step_k, stage, used_slots, series_tiles, tiles_left, loaded<64>, operand<64>;
  .reg .f32 sum<8>, total<2>;
  .reg .b64 read_once;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  AWAIT_TURN
  LOCATE
  createpolicy.fractional.L2::evict_first.b64 read_once, 1.0;
  START_FETCHING
  IS_SET(norms, PAIRED_NORMS)
  IF(IS_BF16, `PREFETCH_NORM')
  IS_SET(constant, PAIRED_CONSTANT_WEIGHTS)
  AWAIT_WEIGHTS(constant, `PREFETCH_STEP')
  FETCH
  PASS_TURN
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, 0, 1, 0, 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKEN')
  mov.b32 inverse_rms, ONE;
  IF(IS_BF16, `@norms bra.uni NORM_FIRST;')
  START_READING(`FIND_PATCH FETCH_OF_ROWS')
HAVE_TOKENS:
  START_STEPS
NEXT_SERIES:
  START_SERIES
NEXT_STEP:
  .pragma "nounroll";
  cp.async.wait_group 1;
  bar.warp.sync ALL_LANES;
  CLEAR(sum, 0, 8)
  MULTIPLY(2)
  bar.warp.sync ALL_LANES;
  FETCH
  ADD_SLICES
  xor.b32 stage, stage, 1;
  ADVANCE(position, step_k)
  setp.eq.u32 goes_on, step_k, 0;
  @goes_on sub.u32 tiles_left, tiles_left, 1;
  setp.le.u32 more, position, last_position;
  setp.ne.and.u32 goes_on, tiles_left, 0, more;
  @goes_on bra.uni NEXT_STEP;
  FINISH_SERIES
  bar.warp.sync ALL_LANES;
  mad.lo.u32 own_tile, series_tiles, position_step, own_tile;
  setp.le.u32 more, position, last_position;
  @more bra.uni NEXT_SERIES;
  ret;
  IF(IS_BF16, `
NORM_FIRST:
  NORM_TOKENS
  FIND_PATCH
  CLEAR_OF_ROWS  // a normed row has no multiplier
  bra.uni HAVE_TOKENS;')
}')

RESIDENT_KERNELS(`KERNEL')
