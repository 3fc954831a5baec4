// The resident kernels: products whose few tokens fit a block's registers. With no tokens to fetch again, a step can be a
// long piece of few weight rows, and the grid reads the weights from end to end in the order in which they lie.
//
// Contract: that of paired.m4, with 16-bit activations and 8 positions or more. The scales start and end on a word,
// and NVFP4's rows are whole words. The tokens, counted up to a power of two, times the chunks of K fit the slots.
//
// Tiling. A tile is 8 positions; the last one moves back to be whole. Cluster i takes tiles i, i + clusters, and so on.
// A step is one chunk of K of a tile, and each of the 4 to 16 warps of each block has a slice of 256 values of it.
// Weights are the A operand of mma.m16n8k16, and the slots its N: slot (chunk << token_shift) + token holds that token's
// chunk, and a step keeps only the sums of its own chunk's slots. Lane 4g + t has position g, slots g and g + 8, and
// values 16t to 16t + 15 of each 64. A series is some of a block's tiles, which it finishes at once, with a thread for
// each position and token: [tile][token / 8][position][token % 8].
// With 24 or 32 slots a block has guests, and neither chunks, a cluster nor a norm; with 32, up to 12 warps.
// Grid: (blocks of a cluster, clusters); before sm_90 a cluster is one block.
//
// Shared memory, for each slice: two stages as [side][position][codes, scales], and two sets of sums as
// [slot / 8][position][slot % 8][side]; and any guests. Then come the inboxes of resident_cluster.m4, the squares of
// a norm, and the desks of resident_quantize.m4.
//
// Who waits on what. A warp copies its own weights, two steps ahead; more is slower. Barrier 0 publishes each
// step's sums, and the threads of its tile add them up in order. All wait for the preceding kernel.
// An SM's loads return in order. Where the weights lead, the tokens follow the first step; constant weights do not wait.
// On sm_90, for weights that must wait, the tokens lead instead: they are made ready while the first step, which was
// asked of L2 before the wait, is on its way from memory. Barriers 1 to 5 order the first copies, but after the tokens
// only if the host asks.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/resident_cluster.m4')
m4_include(`ptx/few_rows/resident_guests.m4')
m4_include(`ptx/few_rows/resident_multiply.m4')
m4_include(`ptx/few_rows/resident_norm.m4')
m4_include(`ptx/few_rows/resident_quantize.m4')
m4_include(`ptx/few_rows/resident_weights.m4')

m4_define(`PLANE_ORIGIN', `WIDE_ARGUMENT($1, $2)')
DEF(`SHARES_SUMS', 0)
DEF(`ACROSS_WORDS', 0)
DEF(`SUMS_AT', RESIDENT_RING_BYTES)
ASSERT(RESIDENT_SLOT_BYTES == RESIDENT_POSITIONS * 8, `each position of each slot has two sums')
ASSERT(RESIDENT_RING_BYTES == 2 * STAGE_BYTES, `a slice has two stages')

// ADVANCE(position, k): to the next step.
m4_define(`ADVANCE', `{
  .reg .pred wraps;
  add.u32 $2, $2, chunk_k;
  IF(HAS_GUESTS, `mov.pred wraps, 1;', `setp.ge.u32 wraps, $2, k;')
  @wraps mov.b32 $2, 0;
  @wraps add.u32 $1, $1, position_step;
  }')

// FETCH(`how to copy where it `refills''): asks for the next step, if there is one.
m4_define(`FETCH', `
  setp.le.u32 refills, fetch_position, last_position;
  m4_ifelse(`$1', `', `REFILL_NOW', `$1')
  cp.async.commit_group;
  ADVANCE(fetch_position, fetch_k)
  sub.u32 fetch_stage, STAGE_BYTES, fetch_stage;')

m4_define(`COUNT_TOKENS', `
  ARGUMENT(tokens, PAIRED_INPUT + INPUT_ROWS)
  IF(HAS_GUESTS, `mov.b32 token_shift, LOG2(2 * RESIDENT_SLOTS);', `ARGUMENT(token_shift, RESIDENT_TOKEN_SHIFT)')
  shl.b32 token_mask, 1, token_shift;
  sub.u32 token_mask, token_mask, 1;
  ARGUMENT(used_slots, RESIDENT_USED_SLOTS)
  IF(SLOTS == 24, `mov.pred all_tiles, 1;', `setp.gt.u32 all_tiles, used_slots, SLOTS - 8;')')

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

m4_define(`READ_SLOTS', `FOR(`TILE', HELD_TILES, `READ_SLOT(loaded, 32 * TILE, TILE, PAIRED_A, PAIRED_A_STRIDE)')')

m4_define(`SET_UP', `
  IF(CAN_CLUSTER, `OPEN_INBOXES')
  FIND_PATCH')

// ASK_FOR_TOKENS(`how'), and then for the next step: the first where the tokens lead, and else the second.
m4_define(`ASK_FOR_TOKENS', `{
  .reg .pred in_turns;
  AWAIT_PREDECESSOR
  $1
  IF(HAS_GUESTS, `', `FETCH_MULTIPLIERS')
  RELEASE_SUCCESSOR
  IF(CAN_LEAD, `IS_SET(in_turns, RESIDENT_TAKES_TURNS)
  @tokens_lead bra.uni IN_ORDER;')
  SET_UP
  bar.sync 0;  // keeps the second step behind the first
IN_ORDER:
  IF(CAN_LEAD, `@!in_turns bra.uni IN_TURN;
  MEET(sync, 0)
IN_TURN:')
  FETCH
  IF(CAN_LEAD, `@!in_turns bra.uni PASSED;
  PASS_TURN
PASSED:')
  IF(CAN_CLUSTER, `@clustered barrier.cluster.wait;')
  }')

// OWN_POSITION(result, whether it exists and the tile before has it not): the one that the thread adds up.
m4_define(`OWN_POSITION', `
  min.u32 $1, own_tile, last_whole;
  bfe.u32 g_of_sums, parts_at, LOG2(8 * 8), 3;
  add.u32 $1, $1, g_of_sums;
  setp.ge.u32 $2, $1, own_tile;')

// Every thread has columns that exist, but only a thread that stores them has a token.
m4_define(`OWN_COLUMN', `{
  .reg .pred own;
  OWN_POSITION($1, own)
  COLUMN_OF($1, $1)
  mov.b32 $2, 2;
  }')

m4_define(`OWN_TOKEN', `{
  .reg .pred own;
  OWN_POSITION($2, own)
  and.pred own, own, adds;
  mov.b32 $1, own_slot;
  selp.b32 $2, 0, 1, own;
  mov.b32 $3, 1;
  }')

// What finishes a series is on its way during its steps.
m4_define(`START_SERIES', `{
  .reg .pred is_first;
  CLEAR(total, 0, 2)
  mov.b32 tiles_left, series_tiles;
  setp.eq.u32 is_first, series, 0;
  FETCH_AHEAD(has_patches, is_first)
  }')

m4_define(`FINISH_SERIES', `{
  .reg .pred kept0;
  .reg .b32 column;
  .reg .b64 result_at0;
  and.b32 own_slot, own_slot, token_mask;
  IF(CAN_NORM, `@found_late bar.sync 0;')
  @!adds bra STORED;
  IF(CAN_CLUSTER, `GATHER_TOTALS(STORED)')
  OWN_POSITION(column, kept0)
  IF(CAN_NORM, `DIVIDE_TOTALS(column)')
  IF(HAS_DESKS, `JOIN_ROW_SCALE')
  COLUMN_OF(column, column)
  POINT_AT_REAL(result_at0, FINISH_C, own_slot, column)
  WIDEN_BIASES
  STORE_TOKENS(total, 1, result_at, kept, `bra STORED;')
STORED:
  }')

m4_define(`ADD_SLICES', `{
  .reg .pred in_turn;
  .reg .b32 at, part<2>;
  mad.lo.u32 at, lane, 16, own_slice;
  mad.lo.u32 at, stage, SUMS_BYTES, at;
  FOR(`TILE', TILES, `
  IF(TILE == TILES - 1, `@all_tiles') st.shared.v4.f32 [at + EVAL(SUMS_AT + 8 * TILE * RESIDENT_SLOT_BYTES)],
    {REG(sum, 4 * TILE), REG(sum, 4 * TILE + 2), REG(sum, 4 * TILE + 1), REG(sum, 4 * TILE + 3)};')
  setp.eq.and.u32 in_turn, own_tile, position, adds;
  bar.sync 0;
  @!in_turn bra ADDED;
  and.b32 at, own_slot, ROUND_UP(SLOTS, 16) - 8;
  mad.lo.u32 at, at, 7, own_slot;
  mad.lo.u32 at, at, 8, parts_at;
  mad.lo.u32 at, stage, SUMS_BYTES, at;
  setp.eq.u32 in_turn, slices, MOST_SLICES;
  @in_turn bra.uni ALL_SLICES;
  SUM_AT_ONCE(part, 0, 2, at, SLICE_BYTES, slices, RESIDENT_LEAST_SLICES, RESIDENT_MOST_SLICES)
  bra.uni SUMMED;
ALL_SLICES:
  SUM_AT_ONCE(part, 0, 2, at, SLICE_BYTES, MOST_SLICES, MOST_SLICES, RESIDENT_MOST_SLICES)
SUMMED:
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
  UNIFORM(slice)
  bfe.u32 g, thread, 2, 3;
  and.b32 t, thread, 3;
  mov.u32 position, %ctaid.y;
  mul.lo.u32 position, position, RESIDENT_POSITIONS;
  mov.u32 position_step, %nctaid.y;
  mul.lo.u32 position_step, position_step, RESIDENT_POSITIONS;
  mov.u32 own_slice, shared_memory;
  mad.lo.u32 own_slice, slice, SLICE_BYTES, own_slice;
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

// Of the 32 slots, only the tiles that have tokens get threads.
m4_define(`FIND_PATCH', `{
  .reg .pred is;
  .reg .b32 low_bits, rest, tile, within;
  mov.b32 within, thread;
  IF(HAS_GUESTS, `setp.le.u32 is, used_slots, 24;
  setp.ge.and.u32 is, thread, 24 * RESIDENT_POSITIONS, is;
  @is add.u32 within, within, 8 * RESIDENT_POSITIONS;')
  min.u32 low_bits, token_shift, 3;
  SPLIT_BITS(rest, own_slot, within, low_bits)
  and.b32 g_of_sums, rest, 7;
  and.b32 rest, rest, ROUND_UP(SLOTS, 16) - 8;
  add.u32 own_slot, own_slot, rest;
  and.b32 own_slot, own_slot, token_mask;
  mad.lo.u32 parts_at, g_of_sums, 8 * 8, shared_base;
  add.u32 parts_at, parts_at, SUMS_AT;
  shr.u32 tile, within, 3;
  shr.u32 tile, tile, token_shift;
  mad.lo.u32 own_tile, tile, position_step, position;
  ARGUMENT(series_tiles, RESIDENT_SERIES_TILES)
  setp.lt.u32 adds, tile, series_tiles;
  setp.lt.and.u32 adds, own_slot, tokens, adds;
  setp.eq.and.u32 is, rank, 0, adds;
  vote.sync.any.pred has_patches, is, ALL_LANES;
  }')

// Neighbouring lanes share each MXFP4 block.
m4_define(`QUANTIZE_TOKENS', `{
  .reg .pred quantizes;
  .reg .b32 carry, value<32>;
  IS_SET(quantizes, RESIDENT_QUANTIZES)
  @!quantizes bra.uni QUANTIZED;
  ARGUMENT(carry, PAIRED_INPUT + INPUT_PAIR_CARRY)
  FOR(`TILE', 2, `IF(TILE, `@!all_tiles bra.uni QUANTIZED;')
  COPY(value, 0, operand, 32 * TILE, 32)
  ROUND_TO_MXFP4(value, 4, 8, carry)
  COPY(operand, 32 * TILE, value, 0, 32)')
QUANTIZED:
  }')

m4_define(`START_STEPS', `
  CLEAR_OF_ROWS
  IF(CAN_QUANTIZE, `QUANTIZE_TOKENS')
  mov.b32 lane_span, 16;
  mov.b32 unit_gap, 64;
  FIND_OWN_BYTES
  mov.b32 series, 0;
  mov.b32 step_k, 0;
  mov.b32 stage, 0;')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, weight type, operand type, slots)
m4_define(`KERNEL', `IF($4 == RESIDENT_SLOTS || SM == 90, `
SET_OPERANDS($2, $3)
DEF(`SLOTS', $4) DEF(`TILES', SLOTS / 8) DEF(`HAS_GUESTS', SLOTS > RESIDENT_SLOTS)
DEF(`HELD_TILES', TILES - HAS_GUESTS)
DEF(`MOST_SLICES', IF(SLOTS == 32, RESIDENT_MOST_SLICES_OF_32, RESIDENT_MOST_SLICES))
DEF(`SUMS_BYTES', SLOTS * RESIDENT_SLOT_BYTES) DEF(`SLICE_BYTES', SUMS_AT + 2 * SUMS_BYTES + HAS_GUESTS * 8 * RESIDENT_ROW_BYTES)
DEF(`CAN_CLUSTER', SM >= 90 && !HAS_GUESTS) DEF(`CAN_NORM', IS_BF16 && !HAS_GUESTS) DEF(`CAN_QUANTIZE', !IS_NV && !HAS_GUESTS && SM == 90)
DEF(`CAN_LEAD', SM == 90) DEF(`HAS_DESKS', IS_NV && IS_BF16 && !HAS_GUESTS && SM == 90)
.visible .entry $1(.param .align 16 .b8 arguments[RESIDENT_BYTES])
.maxnreg EVAL(2048 / MOST_SLICES / 8 * 8)
{
  .reg .pred more, all_tiles, adds, goes_on, clustered, constant, tokens_lead, norms, refills, finds_rms, found_late, has_patches;
  .reg .b32 thread, threads, lane, slice, k_slice, slices, g, t;
  .reg .b32 own_slice, own_row, own_bytes, own_slot, own_tile, g_of_sums, series, parts_at, shared_base, rank;
  .reg .b32 k, chunk_k, token_shift, token_mask, tokens, position, position_step, last_position, last_whole;
  .reg .b32 lane_span, unit_gap, step_k, stage, used_slots, series_tiles, tiles_left, own_guest, guest<32>, loaded<96>, operand<128>;
  .reg .f32 sum<16>, total<2>;
  .reg .b64 read_once;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  IF(CAN_LEAD, `IS_SET(constant, PAIRED_CONSTANT_WEIGHTS)
  IF(HAS_GUESTS, `mov.pred tokens_lead, 1;', `not.pred tokens_lead, constant;')
  @tokens_lead bra.uni TURN_HAD;')
  AWAIT_TURN
TURN_HAD:
  LOCATE
  createpolicy.fractional.L2::evict_first.b64 read_once, 1.0;
  START_FETCHING
  IS_SET(norms, PAIRED_NORMS)
  IF(CAN_NORM, `PREFETCH_NORM')
  IF(CAN_LEAD, `@!tokens_lead bra.uni WEIGHTS_LEAD;
  PREFETCH_STEP
  bra.uni STARTED;
WEIGHTS_LEAD:', `IS_SET(constant, PAIRED_CONSTANT_WEIGHTS)
  AWAIT_WEIGHTS(constant, `PREFETCH_STEP')')
  FETCH
  PASS_TURN
STARTED:
  mov.u32 shared_base, shared_memory;
  mov.u32 rank, %ctaid.x;
  UNIFORM(shared_base)  // or ptxas would read the special registers again for each use
  UNIFORM(rank)
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, 0, 1, 0, 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKEN')
  mov.pred finds_rms, norms;
  COUNT_TOKENS
  IF(CAN_LEAD, `@!tokens_lead bra.uni NOT_YET;
  SET_UP
NOT_YET:')
  IF(CAN_NORM, `@norms bra.uni NORM_FIRST;')
  IF(HAS_DESKS, `IS_SET(goes_on, RESIDENT_QUANTIZES)
  @goes_on bra.uni QUANTIZE_FIRST;')
  ASK_FOR_TOKENS(`IF(HAS_GUESTS, `READ_GUESTS') READ_SLOTS')
  IF(HAS_GUESTS, `HOLD_BACK SEAT_GUESTS FETCH_MULTIPLIERS')
  FOR(`WORD', 8 * HELD_TILES, `REORDER(operand, 4 * WORD, loaded, 4 * WORD)')
HAVE_TOKENS:
  IF(CAN_LEAD, `@!tokens_lead bra.uni HAVE_ASKED;
  FETCH
HAVE_ASKED:')
  JOIN_MULTIPLIERS
  START_STEPS
NEXT_SERIES:
  START_SERIES
NEXT_STEP:
  .pragma "nounroll";
  cp.async.wait_group 1;
  bar.warp.sync ALL_LANES;
  CLEAR(sum, 0, 4 * TILES)
  FETCH(`MULTIPLY(TILES)')
  ADD_SLICES
  IF(CAN_NORM, `FIND_INVERSE_RMS')
  xor.b32 stage, stage, 1;
  ADVANCE(position, step_k)
  setp.eq.u32 goes_on, step_k, 0;
  @goes_on sub.u32 tiles_left, tiles_left, 1;
  setp.le.u32 more, position, last_position;
  setp.ne.and.u32 goes_on, tiles_left, 0, more;
  @goes_on bra.uni NEXT_STEP;
  FINISH_SERIES
  add.u32 series, series, 1;
  UNIFORM(series)  // after a bar.warp.sync, ptxas would take the steps to diverge
  mad.lo.u32 own_tile, series_tiles, position_step, own_tile;
  setp.le.u32 more, position, last_position;
  @more bra.uni NEXT_SERIES;
  ret;
  IF(CAN_NORM, `
NORM_FIRST:
  NORM_TOKENS
  bra.uni HAVE_TOKENS;')
  IF(HAS_DESKS, `
QUANTIZE_FIRST:
  QUANTIZE_TO_NVFP4
  bra.uni HAVE_ASKED;')
}')')

RESIDENT_KERNELS(`KERNEL')
